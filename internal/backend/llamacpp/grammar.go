package llamacpp

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// grammarToken matches one token of GBNF, after any spaces and comment.
var grammarToken = regexp.MustCompile(`^[ \t]*(?:#[^\r\n]*)?(::=|[\r\n|()*+?.]|[a-zA-Z0-9-]+|!?<[^>]*>|` +
	`"(?:[^"\\]|` + grammarEscape + `)*"|\[(?:[^\]\\]|` + grammarEscape + `)*\]|\{\s*\d+\s*(?:,\s*\d*\s*)?\}|$)`)

const grammarEscape = `\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[trn\\"\[\]-])`

// A grammarItem is a terminal, a reference or a group, reduced to what decides left recursion.
type grammarItem struct {
	rule         string          // for a reference
	alternatives [][]grammarItem // for a group
	isOptional   bool
}

type grammarParser struct {
	rest, token string // token is "" at the end
	line        int
	err         error
	rules       map[string]grammarItem
	references  []string
}

// checkGrammar refuses GBNF that the engine cannot load. Old builds answer such a request without any grammar.
func checkGrammar(grammar string) error {
	p := &grammarParser{rest: grammar, line: 1, rules: map[string]grammarItem{}}
	for p.advance(true); p.token != ""; p.skipNewlines() {
		p.parseRule()
	}
	if p.err != nil {
		return p.err
	}
	for _, name := range append(p.references, "root") {
		if _, ok := p.rules[name]; !ok {
			return fmt.Errorf("the rule %.80q is not defined", name)
		}
	}
	check := recursionCheck{rules: p.rules, isNullable: map[string]bool{}, isActive: map[string]bool{}}
	for _, name := range slices.Sorted(maps.Keys(p.rules)) {
		if _, err := check.visit(grammarItem{rule: name}); err != nil {
			return err
		}
	}
	return nil
}

func (p *grammarParser) fail(expected string) {
	if p.err == nil {
		p.err = fmt.Errorf("line %d: expected %s at %.30q", p.line, expected, p.token+p.rest)
	}
	p.token, p.rest = "", ""
}

func (p *grammarParser) advance(skipsNewlines bool) {
	for {
		p.line += strings.Count(p.token, "\n")
		match := grammarToken.FindStringSubmatch(p.rest)
		if match == nil {
			p.token = ""
			p.fail("a valid GBNF token")
			return
		}
		p.token, p.rest = match[1], p.rest[len(match[0]):]
		if !skipsNewlines || !p.isAtNewline() {
			return
		}
	}
}

func (p *grammarParser) isAtNewline() bool { return p.token == "\n" || p.token == "\r" }

func (p *grammarParser) skipNewlines() {
	if p.isAtNewline() {
		p.advance(true)
	}
}

func (p *grammarParser) isAtName() bool {
	return p.token != "" && !strings.ContainsAny(p.token[:1], "\r\n:|()*+?.!<\"[{")
}

func (p *grammarParser) parseRule() {
	name := p.token
	if !p.isAtName() {
		p.fail("a rule name")
	}
	p.advance(false)
	if p.token != "::=" {
		p.fail("::=")
	}
	p.advance(true)
	p.rules[name] = p.parseAlternatives(false)
	if p.token != "" && !p.isAtNewline() {
		p.fail("the end of the rule")
	}
}

func (p *grammarParser) parseAlternatives(isNested bool) grammarItem {
	group := grammarItem{alternatives: [][]grammarItem{p.parseSequence(isNested)}}
	for p.token == "|" {
		p.advance(true)
		group.alternatives = append(group.alternatives, p.parseSequence(isNested))
	}
	return group
}

func (p *grammarParser) parseSequence(isNested bool) (items []grammarItem) {
	for ; p.token != ""; p.advance(isNested) {
		switch first := p.token[:1]; {
		case p.isAtName():
			items, p.references = append(items, grammarItem{rule: p.token}), append(p.references, p.token)
		case strings.Contains(`"[.<!`, first):
			items = append(items, grammarItem{isOptional: p.token == `""`})
		case first == "(":
			p.advance(true)
			items = append(items, p.parseAlternatives(true))
			if p.token != ")" {
				p.fail(")")
			}
		case strings.Contains("*+?{", first) && len(items) > 0:
			last := &items[len(items)-1]
			last.isOptional = p.parseRepetition() || last.isOptional
		default:
			return items
		}
	}
	return items
}

// parseRepetition checks the current repetition operator, and reports whether it allows zero repetitions.
func (p *grammarParser) parseRepetition() bool {
	if p.token[0] != '{' {
		return p.token != "+"
	}
	var counts []int
	for field := range strings.FieldsFuncSeq(p.token, func(r rune) bool { return r < '0' || r > '9' }) {
		count, err := strconv.Atoi(field)
		if err != nil || count > maxStringRepetition {
			p.fail(fmt.Sprintf("a count of at most %d", maxStringRepetition))
		}
		counts = append(counts, count)
	}
	if !slices.IsSorted(counts) {
		p.fail("a minimum count that is at most the maximum")
	}
	return counts[0] == 0
}

type recursionCheck struct {
	rules                map[string]grammarItem
	isNullable, isActive map[string]bool
}

// maxRuleDepth bounds the chain of rules that begin with one another, which the engine follows on its stack.
const maxRuleDepth = 2000

// visit follows the items that can begin item, and reports whether item can be empty.
func (c *recursionCheck) visit(item grammarItem) (bool, error) {
	if item.rule != "" {
		isNullable, err := c.visitRule(item.rule)
		return isNullable || item.isOptional, err
	}
	isNullable := item.isOptional
	for _, sequence := range item.alternatives {
		allNullable := true
		for i := 0; i < len(sequence) && allNullable; i++ {
			var err error
			if allNullable, err = c.visit(sequence[i]); err != nil {
				return false, err
			}
		}
		isNullable = isNullable || allNullable
	}
	return isNullable, nil
}

func (c *recursionCheck) visitRule(name string) (bool, error) {
	if isNullable, ok := c.isNullable[name]; ok {
		return isNullable, nil
	}
	if c.isActive[name] {
		return false, fmt.Errorf("the rule %.80q is left-recursive", name)
	}
	if len(c.isActive) == maxRuleDepth {
		return false, errors.New("the rules are nested too deeply")
	}
	c.isActive[name] = true
	isNullable, err := c.visit(c.rules[name])
	delete(c.isActive, name)
	c.isNullable[name] = isNullable
	return isNullable, err
}
