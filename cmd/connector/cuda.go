//go:build linux && cgo

package main

/*
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

// ggml's own registration is read-only and so cannot take exports. The CUDA driver's can.
static int (*set_context)(void*);
static int (*register_host)(void*, size_t, unsigned);
static int (*unregister_host)(void*);
static void* context;

// find_context retains the primary context of a device that the engine already uses. It returns 0 if there is none.
static int find_context(void) {
	void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	if (!driver) return 0;
	int (*count_devices)(int*) = dlsym(driver, "cuDeviceGetCount");
	int (*get_device)(int*, int) = dlsym(driver, "cuDeviceGet");
	int (*get_state)(int, unsigned*, int*) = dlsym(driver, "cuDevicePrimaryCtxGetState");
	int (*retain)(void**, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
	set_context = dlsym(driver, "cuCtxSetCurrent");
	register_host = dlsym(driver, "cuMemHostRegister_v2");
	unregister_host = dlsym(driver, "cuMemHostUnregister");
	if (!count_devices || !get_device || !get_state || !retain || !set_context || !register_host || !unregister_host) {
		return 0;
	}
	int count = 0;
	if (count_devices(&count) != 0) return 0;
	for (int i = 0; i < count; i++) {
		int device = 0, active = 0;
		unsigned flags = 0;
		if (get_device(&device, i) == 0 && get_state(device, &flags, &active) == 0 && active) {
			return retain(&context, device) == 0;
		}
	}
	return 0;
}

// set_locked page-locks the range for all devices, or unlocks it if size is 0. It returns a CUresult.
static int set_locked(void* data, size_t size) {
	enum { portable = 1 };
	int result = set_context(context);
	if (result != 0) return result;
	return size ? register_host(data, size, portable) : unregister_host(data);
}
*/
import "C"

import (
	"fmt"
	"sync"
	"unsafe"
)

var hasCUDAContext = sync.OnceValue(func() bool { return C.find_context() != 0 })

// setLocked runs on another goroutine, and so on another thread: the engine's main thread keeps its current device.
func setLocked(data []byte, size int) error {
	done := make(chan C.int)
	go func() { done <- C.set_locked(unsafe.Pointer(&data[0]), C.size_t(size)) }()
	if result := <-done; result != 0 {
		return fmt.Errorf("page-locking %d bytes for CUDA failed with CUresult %d", len(data), result)
	}
	return nil
}

// lockPages lets the GPU copy data by DMA. It reports false where no CUDA device is in use.
func lockPages(data []byte) (locked bool, err error) {
	if !hasCUDAContext() {
		return false, nil
	}
	err = setLocked(data, len(data))
	return err == nil, err
}

func unlockPages(data []byte) error { return setLocked(data, 0) }
