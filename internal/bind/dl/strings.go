package dl

import (
	"bytes"
	"unsafe"
)

// CString returns s with a final NUL, in Go memory.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// Text returns what a library wrote into b, up to the first NUL.
func Text(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}

// Pointer returns addr as a pointer. It must not be an address in Go's memory.
func Pointer(addr uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&addr)) }
