//go:build !(cgo && linux && (amd64 || arm64))

package dl

import "errors"

const supported = false

func open(string) (uintptr, error)   { return 0, errors.ErrUnsupported }
func lookup(uintptr, string) uintptr { return 0 }
func fileOf(uintptr) string          { return "" }

// GoString returns nothing: there are no C strings here.
func GoString(uintptr) string { return "" }

// New returns a zero T.
func New[T any]() *T { return new(T) }

// Free does nothing.
func Free[T any](*T) {}
