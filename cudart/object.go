package cudart

import (
	"fmt"
	"sync/atomic"

	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
)

// object is a driver handle and the context that it lives in.
type object struct {
	in     *dl.Context // nil in a zero value, which counts as closed
	device int
	handle atomic.Uintptr // cuda.Closed once closed
}

// create fills o with the handle that call makes on device.
func (o *object) create(device int, call func(*dl.Context, *uintptr) dl.Status) error {
	in, err := primary(device)
	if err != nil {
		return err
	}
	var handle uintptr
	if err := check(call(in, &handle)); err != nil {
		return err
	}
	o.in, o.device = in, device
	o.handle.Store(handle)
	return nil
}

// use returns the handle for call, which names the object as what.
func (o *object) use(call, what string) (uintptr, error) {
	handle := o.handle.Load()
	if handle == cuda.Closed || o.in == nil {
		return 0, closed(call, what)
	}
	return handle, nil
}

func closed(call, what string) error {
	return fmt.Errorf("cudart: %s: the %s is %w", call, what, ErrClosed)
}

// take closes o, and returns the handle to the one caller that must release it.
func (o *object) take() (uintptr, bool) {
	handle := o.handle.Swap(cuda.Closed)
	return handle, handle != cuda.Closed && o.in != nil
}

func (o *object) release(destroy func(*dl.Context, uintptr) dl.Status) error {
	if handle, ok := o.take(); ok {
		return check(destroy(o.in, handle))
	}
	return nil
}

// made returns v, or nil beside an error.
func made[T any](v *T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return v, nil
}

// orZero reads nil as the zero value.
func orZero[T any](p *T) (v T) {
	if p != nil {
		return *p
	}
	return v
}
