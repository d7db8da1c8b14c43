//go:build cgo && linux && (amd64 || arm64)

package ucc

/*
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static __thread int listening;
static __thread char complaint[256];
static int verbose;

// A ucc_log_func_t. Levels 0 and 1 are fatal and error; a result of 0 keeps the
// message from being printed.
static int on_log(const char *file, unsigned line, const char *function, int level, const void *component, const char *format, va_list args) {
	if (!listening) return 1;
	if (level <= 1 && !complaint[0]) vsnprintf(complaint, sizeof complaint, format, args);
	return verbose || level == 0;
}

static uintptr_t log_handler(int print) {
	verbose = print;
	return (uintptr_t)on_log;
}

static void start_listening(void) {
	listening = 1;
	complaint[0] = 0;
}

static const char *stop_listening(void) {
	listening = 0;
	return complaint;
}

typedef struct { void *mine, *all; size_t bytes; int status; } exchange;

static int exchange_post(void *mine, void *all, size_t bytes, void *info, void **request) {
	*(exchange *)info = (exchange){mine, all, bytes, 1};
	*request = info;
	return 0;
}

static int exchange_test(void *request) { return ((exchange *)request)->status; }
static int exchange_free(void *request) { return 0; }

static uintptr_t exchange_callback(int which) {
	return which == 0 ? (uintptr_t)exchange_post : which == 1 ? (uintptr_t)exchange_test : (uintptr_t)exchange_free;
}
*/
import "C"

import (
	"os"
	"runtime"
	"unsafe"

	"github.com/goccl/goccl/internal/bind/dl"
)

// HookLog makes Listen work. With verbose, UCC still prints what Listen hears.
// It is to be called once, after LibConfigRead has started UCC's log.
func HookLog(verbose bool) dl.Status {
	flag := C.int(0)
	if verbose {
		flag = 1
	}
	return LogPushHandler(uintptr(C.log_handler(flag)))
}

// Listen runs calls, and returns the first error that UCC logged within them.
func Listen(calls func()) string {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	C.start_listening()
	calls()
	return C.GoString(C.stop_listening())
}

// Setenv changes C's copy of the environment, from which UCC and UCX read their
// settings, until restore is called. Go's copy, which os/exec passes on, stays as it is.
func Setenv(name, value string) (restore func()) {
	set := func(value string) { C.setenv(cString(name), cString(value), 1) }
	set(value)
	return func() {
		if old, ok := os.LookupEnv(name); ok {
			set(old)
		} else {
			C.unsetenv(cString(name))
		}
	}
}

func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(dl.CString(s))) }

// Alloc returns page-aligned C memory, or nil. UCX keeps memory registered with
// a network card until it sees the C library unmap it, so Go's own mmap will not do.
func Alloc(bytes int) unsafe.Pointer {
	page := os.Getpagesize()
	return C.aligned_alloc(C.size_t(page), C.size_t((bytes+page-1)/page*page))
}

// Free releases what Alloc returned.
func Free(p unsafe.Pointer) { C.free(p) }

// Exchange is an out-of-band all-gather that UCC posts and Go carries out.
type Exchange C.exchange

// NewExchange returns an Exchange, to be released with dl.Free, and its callbacks.
func NewExchange(rank, size int) (*Exchange, OOB) {
	x := dl.New[Exchange]()
	return x, OOB{
		Allgather: uintptr(C.exchange_callback(0)), ReqTest: uintptr(C.exchange_callback(1)), ReqFree: uintptr(C.exchange_callback(2)),
		CollInfo: uintptr(unsafe.Pointer(x)), NOobEps: uint32(size), OobEp: uint32(rank),
	}
}

// Posted returns this rank's part and the room for all size parts, if UCC waits for them.
func (x *Exchange) Posted(size int) (mine, all []byte, ok bool) {
	if x.status != InProgress {
		return nil, nil, false
	}
	return unsafe.Slice((*byte)(x.mine), x.bytes), unsafe.Slice((*byte)(x.all), size*int(x.bytes)), true
}

// Finish tells UCC how the posted all-gather ended.
func (x *Exchange) Finish(status int32) { x.status = C.int(status) }
