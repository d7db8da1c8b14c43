//go:build !(cgo && linux && (amd64 || arm64))

package ucc

import (
	"unsafe"

	"github.com/goccl/goccl/internal/bind/dl"
)

// HookLog fails: the library cannot be loaded here.
func HookLog(bool) dl.Status { return LogPushHandler(0) }

// Listen runs calls, and hears nothing.
func Listen(calls func()) string {
	calls()
	return ""
}

// Setenv does nothing: there is no C environment here.
func Setenv(string, string) (restore func()) { return func() {} }

// Alloc returns nil: there is no C memory here.
func Alloc(int) unsafe.Pointer { return nil }

// Free does nothing.
func Free(unsafe.Pointer) {}

// Exchange is never posted here.
type Exchange struct{}

// NewExchange returns an Exchange without callbacks.
func NewExchange(int, int) (*Exchange, OOB) { return new(Exchange), OOB{} }

// Posted reports false.
func (*Exchange) Posted(int) (mine, all []byte, ok bool) { return nil, nil, false }

// Finish does nothing.
func (*Exchange) Finish(int32) {}
