//go:build linux && cgo

package main

import "C"

import "unsafe"

// This replaces llama_uses_kv_rows(const llama_context *), under its C++ name. llama-server asks it only to decide
// whether to copy a prefix from any busy slot, whoever the tenant. --cache-reuse forbids that too, but the server
// discards the flag for a model with a projector or with positions that cannot shift.
//
//export _Z18llama_uses_kv_rowsPK13llama_context
func _Z18llama_uses_kv_rowsPK13llama_context(unsafe.Pointer) bool { return false }
