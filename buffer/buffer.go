// Package buffer describes the memory that collectives read and write.
//
// A [Buffer] is a typed view of a Go slice ([Of]), of GPU memory ([OnDevice],
// or an allocation from package cudart) or of symmetric memory. It carries its
// own type and length, so calls need no count and can check what they are given.
//
// Where a Buffer is made wrongly, as by a Slice out of range, the mistake travels
// in it: whichever call is given it returns comm.ErrArgument, and says why. This
// package's own errors are that too.
package buffer

import (
	"fmt"

	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/view"
)

// Buffer is a typed view of host or device memory. It is a small value that
// owns nothing: copy it freely, and keep device memory alive while it is in use.
// The zero Buffer is empty and has no type.
type Buffer view.View

// OnDevice returns a view of n elements at addr on the GPU with that ordinal,
// for memory that anything else allocated. If the arguments cannot be right,
// it returns a Buffer that every call refuses, saying why.
func OnDevice(device int, addr uintptr, t DType, n int) Buffer {
	switch {
	case device < 0 || device > view.MaxDevice:
		return invalid("OnDevice: device is %d, want an ordinal from 0 to %d", device, view.MaxDevice)
	case t.Size() == 0:
		return invalid("OnDevice: type is %v, want one of package buffer's", t)
	case n < 0 || n > view.MaxBytes/t.Size():
		return invalid("OnDevice: length is %d, want 0 to %d", n, view.MaxBytes/t.Size())
	case addr == 0 && n > 0:
		return invalid("OnDevice: address is 0, want memory for %d elements", n)
	case addr+uintptr(n*t.Size()) < addr:
		return invalid("OnDevice: %d elements at %#x pass the end of the address space", n, addr)
	}
	return Buffer(view.OnDevice(device, addr, n*t.Size(), uint8(t)))
}

// Len returns the number of elements. A Buffer that was made wrongly has none.
func (b Buffer) Len() int { return view.View(b).Size() / max(b.DType().Size(), 1) }

// DType returns the type of the elements.
func (b Buffer) DType() DType { return DType(view.View(b).DType()) }

// Addr returns the address of the first element, on the host or on the device.
// It does not keep Go memory alive.
func (b Buffer) Addr() uintptr { return view.View(b).Addr() }

// Device returns the ordinal of the buffer's GPU, or false for host memory.
func (b Buffer) Device() (int, bool) { return view.View(b).Device() }

// Slice returns the elements from index from up to, not including, index to,
// in the same memory. Out of range, it returns a Buffer that every call refuses,
// saying why.
func (b Buffer) Slice(from, to int) Buffer {
	v := view.View(b)
	if v.Err() != nil {
		return b
	}
	if from < 0 || to < from || to > b.Len() {
		return invalid("Slice(%d, %d) is out of range, want 0 <= from <= to <= %d", from, to, b.Len())
	}
	size := b.DType().Size()
	return Buffer(v.Cut(from*size, (to-from)*size))
}

// As returns the same bytes as another type. They must be a whole number of its elements.
func (b Buffer) As(t DType) (Buffer, error) {
	v := view.View(b)
	err := v.Err()
	switch {
	case err != nil:
	case t.Size() == 0:
		err = fault.Argument("type is %v, want one of package buffer's", t)
	case v.Size()%t.Size() != 0:
		err = fault.Argument("the buffer has %d bytes, want a multiple of %d for %v", v.Size(), t.Size(), t)
	default:
		return Buffer(v.As(uint8(t))), nil
	}
	err = errorf("As", err)
	return Buffer(view.Invalid(err)), err
}

// String describes the buffer, without its contents: "float32[8] on GPU 0".
func (b Buffer) String() string {
	if err := view.View(b).Err(); err != nil {
		return fmt.Sprintf("invalid buffer (%v)", err)
	}
	if b.DType() == 0 {
		return "zero buffer"
	}
	if device, ok := b.Device(); ok {
		return fmt.Sprintf("%v[%d] on GPU %d", b.DType(), b.Len(), device)
	}
	return fmt.Sprintf("%v[%d]", b.DType(), b.Len())
}

func invalid(format string, args ...any) Buffer {
	return Buffer(view.Invalid(fault.Argument("buffer: "+format, args...)))
}

func errorf(call string, err error) error { return fmt.Errorf("buffer: %s: %w", call, err) }
