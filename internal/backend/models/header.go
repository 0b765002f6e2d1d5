package models

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	parser "github.com/gpustack/gguf-parser-go"
	"github.com/ollama/ollama/fs/gguf"
)

// A header is the metadata and the tensor list of one GGUF file.
//
// It is read with Ollama's reader and stored in gguf-parser-go's types, for that library's estimates. The library's
// own reader rejects tensor types that are newer than it, such as PTQ1_0, although the engine can load them.
type header struct {
	parser.GGUFFile
	info fs.FileInfo
}

const conversionAdvice = "llama-server loads only GGUF; convert it with llama.cpp's convert_hf_to_gguf.py, " +
	"or use a repository whose name ends in -GGUF"

// readHeader also checks that the file is long enough for every tensor that it lists.
func readHeader(path string) (*header, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no file %s; give a GGUF file, hf:owner/repo, ollama:name or synth:135m", path)
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, describeDirectory(path)
	}
	if err := checkFormat(path); err != nil {
		return nil, err
	}
	file, err := gguf.Open(path)
	if err != nil {
		return nil, newCorruptError(path, err)
	}
	defer file.Close()
	h := &header{info: info}
	for _, pair := range file.KeyValues() {
		h.Header.MetadataKV = append(h.Header.MetadataKV, convertPair(pair))
	}
	var dataBytes uint64
	for _, tensor := range file.TensorInfos() {
		converted, size := convertTensor(tensor)
		h.TensorInfos = append(h.TensorInfos, converted)
		dataBytes = max(dataBytes, tensor.Offset, tensor.Offset+size)
	}
	if err := file.Err(); err != nil {
		return nil, newCorruptError(path, err)
	}
	if available := uint64(max(0, info.Size()-file.TensorDataOffset())); dataBytes > available {
		return nil, newCorruptError(path, fmt.Errorf("its tensors need %d bytes, but it has %d", dataBytes, available))
	}
	return h, nil
}

func describeDirectory(path string) error {
	entries, err := os.ReadDir(path)
	hasExtension := func(extension string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == extension })
	}
	if err == nil && hasExtension(".safetensors") && !hasExtension(".gguf") {
		return fmt.Errorf("%s holds a safetensors model: %s", path, conversionAdvice)
	}
	return fmt.Errorf("%s is not a file; give the GGUF file itself", path)
}

// checkFormat names the format of a file that does not start with GGUF's magic number.
func checkFormat(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 64))
	hasPrefix := func(prefix string) bool { return bytes.HasPrefix(start, []byte(prefix)) }
	switch {
	case err != nil || hasPrefix("GGUF") || hasPrefix("FUGG"):
		return err
	case len(start) == 0:
		return newCorruptError(path, errors.New("it is empty"))
	case len(start) > 8 && start[8] == '{' && start[7] == 0: // a 64-bit length, then JSON
		return fmt.Errorf("%s is a safetensors file: %s", path, conversionAdvice)
	case hasPrefix("PK\x03\x04"):
		return fmt.Errorf("%s is a PyTorch checkpoint or a ZIP archive: %s", path, conversionAdvice)
	case hasPrefix("version https://git-lfs"):
		return fmt.Errorf("%s is a Git LFS pointer; run `git lfs pull` to download the model", path)
	}
	return fmt.Errorf("%s is not a GGUF file: it starts with %q", path, start[:min(len(start), 16)])
}

// ErrCorrupt marks a GGUF file that is truncated, malformed or different from its checksum.
var ErrCorrupt = errors.New("corrupt or incomplete")

// newCorruptError names the target of any symbolic link, since that is the file to replace.
func newCorruptError(path string, cause error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return fmt.Errorf("%s is %w (%w); download it again", path, ErrCorrupt, cause)
}

// convertTensor returns the tensor's size in bytes too: 1 for an unknown type, whose size only the engine can check.
func convertTensor(tensor gguf.TensorInfo) (parser.GGUFTensorInfo, uint64) {
	converted := parser.GGUFTensorInfo{
		Name: tensor.Name, NDimensions: uint32(len(tensor.Shape)), Dimensions: tensor.Shape,
		Type: parser.GGMLType(tensor.Type), Offset: tensor.Offset,
	}
	trait, known := converted.Type.Trait()
	if !known || trait.BlockSize == 0 {
		converted.Type = parser.GGMLTypeI8
		return converted, 1
	}
	return converted, uint64(tensor.NumValues()) / trait.BlockSize * trait.TypeSize
}

var valueTypes = map[reflect.Kind]parser.GGUFMetadataValueType{
	reflect.Uint8: parser.GGUFMetadataValueTypeUint8, reflect.Int8: parser.GGUFMetadataValueTypeInt8,
	reflect.Uint16: parser.GGUFMetadataValueTypeUint16, reflect.Int16: parser.GGUFMetadataValueTypeInt16,
	reflect.Uint32: parser.GGUFMetadataValueTypeUint32, reflect.Int32: parser.GGUFMetadataValueTypeInt32,
	reflect.Uint64: parser.GGUFMetadataValueTypeUint64, reflect.Int64: parser.GGUFMetadataValueTypeInt64,
	reflect.Float32: parser.GGUFMetadataValueTypeFloat32, reflect.Float64: parser.GGUFMetadataValueTypeFloat64,
	reflect.Bool: parser.GGUFMetadataValueTypeBool, reflect.String: parser.GGUFMetadataValueTypeString,
	reflect.Slice: parser.GGUFMetadataValueTypeArray,
}

// convertPair keeps only the length of the tokenizer's arrays.
func convertPair(pair gguf.KeyValue) parser.GGUFMetadataKV {
	value := reflect.ValueOf(pair.Any())
	converted := parser.GGUFMetadataKV{Key: pair.Key, ValueType: valueTypes[value.Kind()], Value: pair.Any()}
	if value.Kind() == reflect.Slice {
		array := parser.GGUFMetadataKVArrayValue{Type: valueTypes[value.Type().Elem().Kind()], Len: uint64(value.Len())}
		if !strings.HasPrefix(pair.Key, "tokenizer.") {
			for _, element := range value.Seq2() {
				array.Array = append(array.Array, element.Interface())
			}
		}
		converted.Value = array
	}
	return converted
}

// getValue returns the value of key, or the zero value if it is absent or has another type.
func getValue[T any](h *header, key string) T {
	pair, _ := h.Header.MetadataKV.Get(key)
	value, _ := pair.Value.(T)
	return value
}

// getInteger returns the value of key, or 0 if it is absent or is not a number.
func (h *header) getInteger(key string) int64 {
	pair, found := h.Header.MetadataKV.Get(key)
	if !found || !pair.ValueType.IsNumeric() {
		return 0
	}
	return parser.ValueNumeric[int64](pair)
}

func (h *header) getChatTemplate() string { return getValue[string](h, "tokenizer.chat_template") }

// getQuantization names general.file_type as llama.cpp does.
func (h *header) getQuantization() string {
	const ternaryGroup128 = 143
	fileType := h.getInteger("general.file_type")
	if fileType == ternaryGroup128 {
		return "PTQ1_0"
	}
	name, known := strings.CutPrefix(parser.GGUFFileType(fileType).String(), "MOSTLY_")
	if _, present := h.Header.MetadataKV.Get("general.file_type"); !present || !known {
		return "unknown"
	}
	return name
}
