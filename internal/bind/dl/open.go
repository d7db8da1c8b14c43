//go:build cgo && linux && (amd64 || arm64)

package dl

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// dlerror belongs to the thread, so it is read in the same crossing.
static uintptr_t open_library(const char *path, char *why, size_t size) {
	void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!handle) snprintf(why, size, "%s", dlerror());
	return (uintptr_t)handle;
}

static uintptr_t find_symbol(uintptr_t handle, const char *name) {
	return (uintptr_t)dlsym((void *)handle, name);
}

static const char *file_of(uintptr_t addr) {
	Dl_info info;
	return dladdr((void *)addr, &info) ? info.dli_fname : "";
}
*/
import "C"

import (
	"errors"
	"unsafe"
)

const supported = true

func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(CString(s))) }

func open(path string) (uintptr, error) {
	var why [1024]C.char
	handle := C.open_library(cString(path), &why[0], C.size_t(len(why)))
	if handle == 0 {
		return 0, errors.New(C.GoString(&why[0]))
	}
	return uintptr(handle), nil
}

func lookup(handle uintptr, name string) uintptr {
	return uintptr(C.find_symbol(C.uintptr_t(handle), cString(name)))
}

func fileOf(addr uintptr) string { return C.GoString(C.file_of(C.uintptr_t(addr))) }

// GoString copies the C string at addr.
func GoString(addr uintptr) string { return C.GoString((*C.char)(Pointer(addr))) }

// New returns a zero T in C memory, which a library may keep after a call
// returns. T must hold no Go pointer.
func New[T any]() *T {
	var zero T
	p := (*T)(C.malloc(C.size_t(unsafe.Sizeof(zero))))
	clear(unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(zero)))
	return p
}

// Free releases what New returned.
func Free[T any](p *T) { C.free(unsafe.Pointer(p)) }
