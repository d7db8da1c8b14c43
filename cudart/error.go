package cudart

import (
	"errors"
	"fmt"

	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/fault"
)

// Failures that the driver has no part in. They are the same values as package comm's.
var (
	ErrArgument = fault.ErrArgument // the call was refused before it did anything
	ErrClosed   = fault.ErrClosed   // the call was given a closed object
)

// Error is a CUresult. Reach it with errors.Is or errors.As.
type Error int

// The codes that callers most often tell apart. After ErrIllegalAddress,
// ErrMisalignedAddress or ErrLaunchFailed, CUDA is unusable until the process exits.
const (
	ErrInvalidValue          Error = cuda.ErrorInvalidValue
	ErrOutOfMemory           Error = cuda.ErrorOutOfMemory
	ErrNoDevice              Error = cuda.ErrorNoDevice
	ErrInvalidContext        Error = cuda.ErrorInvalidContext
	ErrInvalidPTX            Error = cuda.ErrorInvalidPTX
	ErrUnsupportedPTXVersion Error = cuda.ErrorUnsupportedPTXVersion
	ErrIllegalState          Error = cuda.ErrorIllegalState
	ErrNotFound              Error = cuda.ErrorNotFound
	ErrNotReady              Error = cuda.ErrorNotReady
	ErrIllegalAddress        Error = cuda.ErrorIllegalAddress
	ErrMisalignedAddress     Error = cuda.ErrorMisalignedAddress
	ErrLaunchFailed          Error = cuda.ErrorLaunchFailed
	ErrNotPermitted          Error = cuda.ErrorNotPermitted
	ErrNotSupported          Error = cuda.ErrorNotSupported
	ErrSystemNotReady        Error = cuda.ErrorSystemNotReady
)

// Error returns the code, with the driver's words for it if the driver is loaded.
func (e Error) Error() string {
	var name, text uintptr
	if cuda.Library.Loaded() && cuda.GetErrorName(int32(e), &name).OK() && cuda.GetErrorString(int32(e), &text).OK() {
		return fmt.Sprintf("%s (%s, %d)", dl.GoString(text), dl.GoString(name), int(e))
	}
	return fmt.Sprintf("CUDA error %d", int(e))
}

// Is matches errors.ErrUnsupported for the codes that mean "not on this machine".
func (e Error) Is(target error) bool {
	switch e {
	case ErrNoDevice, ErrNotSupported, ErrUnsupportedPTXVersion, cuda.ErrorStubLibrary, cuda.ErrorCallRequiresNewerDriver,
		cuda.ErrorNoBinaryForGPU, cuda.ErrorJITCompilerNotFound, cuda.ErrorJITCompilationDisabled, cuda.ErrorPeerAccessUnsupported:
		return target == errors.ErrUnsupported
	}
	return false
}

func check(s dl.Status) error {
	if s.OK() {
		return nil
	}
	return failure(s)
}

func failure(s dl.Status) error {
	switch s.Cause {
	case dl.Absent:
		return fmt.Errorf("cudart: %w", s.Symbol.Absence())
	case dl.NoContext:
		return fmt.Errorf("cudart: setting the context for %s: %w", s.Symbol.Name, Error(s.Code))
	}
	return fmt.Errorf("cudart: %s: %w", s.Symbol.Name, Error(s.Code))
}

// finished reads the status of a query.
func finished(s dl.Status) (bool, error) {
	if s.Is(cuda.ErrorNotReady) {
		return false, nil
	}
	return s.OK(), check(s)
}

func refuse(call, format string, args ...any) error {
	return failed(call, fault.Argument(format, args...))
}

func failed(call string, err error) error { return fmt.Errorf("cudart: %s: %w", call, err) }
