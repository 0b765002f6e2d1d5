package wire

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"

	"github.com/warmkv/warmkv/internal/chat"
)

// checkSampling refuses settings that the engine would drop in silence, or that could stop it.
func checkSampling(s *chat.Sampling) error {
	switch {
	case len(s.Stop) > MaxStops:
		return Invalid("stop", "%d strings are over the limit of %d", len(s.Stop), MaxStops)
	case len(s.Samplers) > maxSamplersBytes:
		return Invalid("samplers", "longer than the limit of %d bytes", maxSamplersBytes)
	}
	return cmp.Or(
		listOr('{', "logit_bias", &s.LogitBias), listOr('"', "samplers", &s.Samplers),
		InRange("mirostat", s.Mirostat, 0, 2), checkGroups("grammar", []byte(s.Grammar)),
		InRange("repeat_last_n", s.RepeatLastN, -1, MaxPenaltyWindow),
		InRange("dry_penalty_last_n", s.DryPenaltyLastN, -1, MaxPenaltyWindow))
}

// checkGroups bounds how deep a grammar, or a pattern in a schema, can nest, without parsing either.
func checkGroups(field string, text []byte) error {
	if bytes.Count(text, []byte("(")) > MaxGroups {
		return Invalid(field, "more opening parentheses than the limit of %d", MaxGroups)
	}
	return nil
}

// listOr makes v, which is an array or of the other kind, into JSON that the engine can read. Null becomes nil.
func listOr(other jsontext.Kind, field string, v *jsontext.Value) error {
	switch kind := v.Kind(); kind {
	case 0, 'n':
		*v = nil
		return nil
	case '[', other:
		return v.Format(Lenient)
	default:
		return Invalid(field, "expected an array or %s, got %s", KindName(other), KindName(kind))
	}
}
