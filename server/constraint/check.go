package constraint

import (
	"cmp"
	"encoding/json/jsontext"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/schema"
	"github.com/warmkv/warmkv/server/wire"
)

// A checker validates the answers to one request, against the schemas as the client sent them.
type checker struct {
	req    *chat.Request
	format *schema.Validator // nil without a Format
}

func newChecker(req *chat.Request) (*checker, error) {
	c := &checker{req: req}
	if req.Format == nil {
		return c, nil
	}
	text := req.Format.Schema
	if len(text) == 0 {
		text = jsontext.Value(`{}`)
	}
	var err error
	if c.format, err = schema.Compile(text); err != nil {
		return nil, wire.Invalid("schema", "the answer's JSON schema is not valid: %v", err)
	}
	return c, nil
}

// isEnforced reports whether a call that violates tool's schema is an error. As at the hosted APIs, any other
// such call goes to the client: an agent tells the model what was wrong, where an error would end its run.
func isEnforced(req *chat.Request, tool chat.Tool) bool {
	return tool.Strict || req.ToolChoice.Mode == "required"
}

// check returns the constraint that reply violates. ignored names the violated schemas that are not enforced.
func (c *checker) check(attempt *chat.Request, reply *chat.Reply) (ignored []string, violation error) {
	isTruncated := reply.Finish == chat.Length
	switch {
	case len(reply.ToolCalls) > 0 && !isTruncated:
		return c.checkCalls(reply.ToolCalls)
	case len(reply.ToolCalls) > 0:
	case attempt.ToolChoice.Mode == "required":
		if !isTruncated {
			return nil, chat.Errorf(chat.Internal, "tool_choice requires a call, but the model made none")
		}
	case c.format == nil:
	case isTruncated && len(attempt.ListCallableTools()) == 0: // the grammar held as far as the text goes
	default:
		text := reply.Text
		if continued := c.req.GetContinuedMessage(); continued != nil {
			text = continued.Text() + text
		}
		if err := c.format.Validate(text); err != nil {
			return nil, chat.Errorf(chat.Internal, "the model's answer does not match its JSON schema: %v", err)
		}
	}
	return nil, nil
}

// checkCalls compiles only the called tools' schemas, so that an agent's long list costs nothing before its answer.
func (c *checker) checkCalls(calls []chat.ToolCall) (ignored []string, violation error) {
	for _, tool := range c.req.ListCallableTools() {
		if !isCalled(tool.Name, calls) {
			continue
		}
		err := checkTool(tool, calls)
		if err != nil && isEnforced(c.req, tool) {
			return nil, err
		}
		if err != nil {
			ignored = append(ignored, "schema of tool "+wire.Clip(tool.Name))
		}
	}
	return ignored, nil
}

func checkTool(tool chat.Tool, calls []chat.ToolCall) error {
	name := wire.Clip(tool.Name)
	validator, err := schema.Compile(tool.GetGrammarSchema())
	if err != nil {
		return wire.Invalid("tools", "the JSON schema of %q is not valid: %v", name, err)
	}
	for _, call := range calls {
		if call.Name != tool.Name {
			continue
		}
		if err := validator.Validate(cmp.Or(call.Arguments, "{}")); err != nil {
			return chat.Errorf(chat.Internal, "the model's call to %q does not match its JSON schema: %v", name, err)
		}
	}
	return nil
}
