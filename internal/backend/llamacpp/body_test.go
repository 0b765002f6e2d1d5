package llamacpp

import (
	"encoding/json/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server"
)

// listSamplingFields returns a JSON member for every field of chat.Sampling.
func listSamplingFields() (members []string) {
	values := map[string]string{
		"*bool": `true`, "string": `"root ::= \"a\""`, "[]string": `["a"]`, "jsontext.Value": `["top_k"]`,
	}
	for field := range reflect.TypeFor[chat.Sampling]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		value, ok := values[field.Type.String()]
		if !ok {
			value = "1"
		}
		if name != "-" {
			members = append(members, `"`+name+`":`+value)
		}
	}
	return members
}

func TestEachDocumentedFieldChangesTheEngineBody(t *testing.T) {
	const turns = `[{"role":"user","content":"a"},{"role":"assistant","content":"b"}]`
	const functionTools = `"tools":[{"type":"function","name":"f","function":{"name":"f"}},` +
		`{"type":"function","name":"g","function":{"name":"g"}}]`
	extensions := append(listSamplingFields(),
		`"chat_template_kwargs":{"clear_thinking":false}`, `"chat_template_kwargs":{"enable_thinking":false}`,
		`"lora":[{"id":0,"scale":0.5}]`, `"continue_final_message":false`, `"add_generation_prompt":true`)
	for _, protocol := range []struct {
		base, tools         string
		members, toolFields []string
	}{{
		`"messages":` + turns, `"tools":[{"function":{"name":"f"}},{"function":{"name":"g"}}]`,
		[]string{
			`"max_tokens":1`, `"max_completion_tokens":1`, `"n_predict":1`, `"stop":"x"`, `"logprobs":true`,
			`"response_format":{"type":"json_object"}`, `"json_schema":{"type":"string"}`, `"reasoning_effort":"low"`,
			`"thinking_budget_tokens":5`, `"thinking":{"type":"disabled"}`,
		},
		[]string{
			`"tool_choice":"required"`, `"tool_choice":"none"`, `"parallel_tool_calls":false`,
			`"tool_choice":{"type":"allowed_tools","allowed_tools":{"tools":[{"function":{"name":"g"}}]}}`,
		},
	}, {
		`"system":"s","messages":` + turns, `"tools":[{"name":"f"},{"name":"g"}]`,
		[]string{
			`"max_tokens":1`, `"stop_sequences":["x"]`, `"thinking":{"type":"enabled","budget_tokens":5}`,
			`"output_config":{"effort":"low"}`, `"output_config":{"format":{"schema":{"type":"string"}}}`,
		},
		[]string{`"tool_choice":{"type":"tool","name":"g"}`, `"tool_choice":{"disable_parallel_tool_use":true}`},
	}, {
		`"input":` + turns, functionTools,
		[]string{
			`"max_output_tokens":1`, `"instructions":"s"`, `"top_logprobs":2`, `"reasoning":{"effort":"low"}`,
			`"text":{"format":{"type":"json_object"}}`,
		},
		[]string{`"parallel_tool_calls":false`, `"tool_choice":{"type":"allowed_tools","tools":[{"name":"g"}]}`},
	}} {
		expectChange(t, protocol.base, append(append(protocol.members, protocol.tools), extensions...))
		expectChange(t, protocol.base+","+protocol.tools, protocol.toolFields)
	}
	ollamaMembers := []string{`"format":"json"`, `"think":false`, `"logprobs":true`, functionTools}
	for _, option := range append(listSamplingFields(), `"num_predict":1`, `"stop":["x"]`) {
		ollamaMembers = append(ollamaMembers, `"options":{`+option+`}`)
	}
	expectChange(t, `"keep_alive":1,"messages":`+turns, ollamaMembers)
}

func expectChange(t *testing.T, base string, members []string) {
	t.Helper()
	encode := func(members string) string {
		req, err := server.ParseRequest([]byte("{" + members + "}"))
		if err != nil {
			t.Fatalf("%s: %v", members, err)
		}
		b, err := (&engine{adapters: 1}).translate(req)
		if err != nil {
			t.Fatalf("%s: %v", members, err)
		}
		encoded, err := json.Marshal(b)
		if err != nil {
			t.Fatalf("%s: %v", members, err)
		}
		return string(encoded)
	}
	unchanged := encode(base)
	for _, member := range members {
		if encode(base+","+member) == unchanged {
			t.Errorf("%s has no effect beside %s", member, base)
		}
	}
}
