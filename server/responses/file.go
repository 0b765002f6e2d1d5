package responses

import (
	"strings"

	"github.com/warmkv/warmkv/server/wire"
)

// readFile returns the text of an input_file part, after its name. file_data is base64, bare or in a data URL.
func (p *inputPart) readFile(field string) (string, error) {
	if p.FileData == "" {
		return "", wire.Invalid(field, "file_id and file_url are never fetched: send the file itself in file_data")
	}
	encoded := p.FileData
	if strings.HasPrefix(encoded, "data:") {
		var isBase64 bool
		_, encoded, isBase64 = strings.Cut(encoded, ";base64,")
		if !isBase64 {
			return "", wire.Invalid(field+".file_data", "expected data:TYPE;base64,…")
		}
	}
	text, err := wire.DecodeTextFile(field+".file_data", encoded)
	if p.Filename != "" {
		text = "File " + p.Filename + ":\n" + text
	}
	return text, err
}
