// Package embedded carries the connector library inside the warmkv program. `make connector` builds it into this
// package's directory for the target platform. Without that step, as with no C compiler, the program has none.
package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
)

// ReadLibrary returns the connector, or an error that says why this program has none.
func ReadLibrary() ([]byte, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("the connector needs Linux, and this is %s", runtime.GOOS)
	}
	library, err := files.ReadFile("linux_" + runtime.GOARCH + "/connector.so")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("this warmkv was built without the connector: run `make build` with a C compiler installed")
	}
	return library, err
}
