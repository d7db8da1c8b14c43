package nccl

import (
	"fmt"
	"strings"

	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/bind/dl"
	raw "github.com/goccl/goccl/internal/bind/nccl"
	"github.com/goccl/goccl/internal/fault"
)

// Failures that NCCL has no part in. They are the same values as package comm's.
var (
	ErrArgument = fault.ErrArgument // the call was refused, and the communicator stays usable
	ErrClosed   = fault.ErrClosed   // the call was given a closed communicator, stream or memory
)

// Error is an ncclResult_t. Reach it with errors.Is or errors.As.
type Error int

// NCCL's codes. ErrInvalidArgument is NCCL's own refusal, which unlike
// [ErrArgument] may leave the communicator unusable.
const (
	ErrUnhandledCUDA   Error = raw.UnhandledCudaError
	ErrSystem          Error = raw.SystemError
	ErrInternal        Error = raw.InternalError
	ErrInvalidArgument Error = raw.InvalidArgument
	ErrInvalidUsage    Error = raw.InvalidUsage
	ErrRemote          Error = raw.RemoteError
	// ErrInProgress is no failure: a non-blocking communicator goes on with the
	// call in the background. It is returned unwrapped, with no allocation.
	ErrInProgress Error = raw.InProgress
)

// Error returns the code, with NCCL's words for it if NCCL is loaded.
func (e Error) Error() string {
	if raw.Library.Loaded() {
		if text, s := raw.GetErrorString(int32(e)); s.OK() {
			return fmt.Sprintf("%s (NCCL error %d)", strings.TrimSpace(text), int(e))
		}
	}
	return fmt.Sprintf("NCCL error %d", int(e))
}

func check(s dl.Status) error {
	if s.OK() {
		return nil
	}
	return failure(s)
}

func failure(s dl.Status) error {
	switch {
	case s.Is(raw.InProgress):
		return ErrInProgress
	case s.Cause == dl.Absent:
		return fmt.Errorf("nccl: %w", s.Symbol.Absence())
	case s.Cause == dl.NoContext:
		return fmt.Errorf("nccl: setting the context for %s: %w", s.Symbol.Name, cudart.Error(s.Code))
	}
	// NCCL keeps one message for the whole process, so it may be about another call.
	if last, _ := raw.GetLastError(0); strings.TrimSpace(last) != "" {
		return fmt.Errorf("nccl: %s: %w; NCCL's last message: %s", s.Symbol.Name, Error(s.Code), strings.TrimSpace(last))
	}
	return failed(s.Symbol.Name, Error(s.Code))
}

// started is check for a call whose end the caller will wait for.
func started(s dl.Status) error {
	if s.Is(raw.InProgress) {
		return nil
	}
	return check(s)
}

func refuse(call, format string, args ...any) error {
	return failed(call, fault.Argument(format, args...))
}

func failed(call string, err error) error { return fmt.Errorf("nccl: %s: %w", call, err) }
