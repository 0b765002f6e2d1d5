//go:build !linux || !cgo

package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "the connector is a library for Linux: build it with cgo and -buildmode=c-shared")
	os.Exit(1)
}
