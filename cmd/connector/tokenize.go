//go:build linux && cgo

package main

/*
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>

extern int32_t takeTokens(char* text, int32_t length, int32_t* tokens, int32_t capacity, int skip_first, int skip_last);

static bool ask_vocabulary(const char* name, void* vocabulary) {
	bool (*ask)(void*) = dlsym(RTLD_NEXT, name);
	return ask(vocabulary);
}

// The engine's own function is called from C, since it may throw, and an exception cannot pass through Go.
int32_t llama_tokenize(
	void* vocabulary, char* text, int32_t length, int32_t* tokens, int32_t capacity, bool add_special, bool parse_special
) {
	// warmkv's tokens have BOS and EOS where the vocabulary adds them. Current builds add those themselves.
	int skip_first = !add_special && ask_vocabulary("llama_vocab_get_add_bos", vocabulary);
	int skip_last = !add_special && ask_vocabulary("llama_vocab_get_add_eos", vocabulary);
	int32_t count = parse_special ? takeTokens(text, length, tokens, capacity, skip_first, skip_last) : 0;
	if (count > 0) return count;
	int32_t (*tokenize)(void*, char*, int32_t, int32_t*, int32_t, bool, bool) = dlsym(RTLD_NEXT, __func__);
	return tokenize(vocabulary, text, length, tokens, capacity, add_special, parse_special);
}
*/
import "C"
