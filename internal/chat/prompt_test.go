package chat

import "testing"

func TestLocateSkipsTheTemplatesOwnWords(t *testing.T) {
	p := Prompt{Text: "<s>system\nBe brief.</s><s>user\na</s><s>assistant\n"}
	spans := p.Locate([]Message{{Parts: []Part{{Text: " Be brief.\n"}}}, {Parts: []Part{{Text: "a"}, {Text: ""}}}})
	if s := spans[0]; p.Text[s.Start:s.End] != "Be brief." {
		t.Errorf("the system prompt is at %+v", s)
	}
	if s := spans[1]; p.Text[s.Start-2:s.End+1] != "r\na<" {
		t.Errorf("the question is at %+v", s)
	}
}
