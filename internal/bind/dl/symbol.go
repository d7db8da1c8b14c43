package dl

import (
	"sync/atomic"

	"github.com/goccl/goccl/internal/fault"
)

// Symbol is a function that a library may have.
type Symbol struct {
	Name  string
	Since string // the first release that has it; may be empty

	library *Library
	addr    atomic.Uintptr
}

// Present reports whether the function can be called. It loads the library.
func (s *Symbol) Present() bool { return s.library.Addr(s) != 0 }

// Found returns the function's address if it has been found already, or else 0.
// Unlike Library.Addr, it is inlined.
func (s *Symbol) Found() uintptr { return s.addr.Load() }

// Absence returns the errors.ErrUnsupported that says why the function could not be called.
func (s *Symbol) Absence() error {
	path, err := s.library.Load()
	switch {
	case err != nil:
		return err
	case s.Since == "":
		return fault.Unsupported("%s has no %s", path, s.Name)
	}
	return fault.Unsupported("%s has no %s, which needs %s %s or later", path, s.Name, s.library.source.Product, s.Since)
}

// Status is the outcome of a call, in a form that costs no allocation.
type Status struct {
	Symbol *Symbol
	Code   int32 // the library's status; the CUDA driver's if Cause is NoContext
	Cause  Cause
}

// Cause says why a call was not made.
type Cause uint8

// The causes.
const (
	Called    Cause = iota // it was
	Absent                 // see Symbol.Absence
	NoContext              // its Context could not be made current
)

// OK reports whether the call was made and succeeded.
func (s Status) OK() bool { return s.Code == 0 && s.Cause == Called }

// Is reports whether the call was made and returned code.
func (s Status) Is(code int32) bool { return s.Code == code && s.Cause == Called }

// Missing is the status of a call to an absent function.
func (s *Symbol) Missing() Status { return Status{Symbol: s, Cause: Absent} }

// Returned is the status of a call that returned code.
func (s *Symbol) Returned(code int32) Status { return Status{Symbol: s, Code: code} }

// ReturnedIn is the status of a call in a Context. The high half of codes is
// from making the context current, and the low half from the call.
func (s *Symbol) ReturnedIn(codes int64) Status {
	if code := int32(codes >> 32); code != 0 {
		return Status{Symbol: s, Code: code, Cause: NoContext}
	}
	return s.Returned(int32(codes))
}

// Context is a CUDA context as shims read it, in memory from New.
// A nil *Context leaves the thread's as it is.
type Context struct {
	Get, Set uintptr // cuCtxGetCurrent and cuCtxSetCurrent
	Handle   uintptr
	Exchange uintptr // cuThreadExchangeStreamCaptureMode, or 0
}
