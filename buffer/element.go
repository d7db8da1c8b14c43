package buffer

import (
	"reflect"
	"unsafe"

	"github.com/x448/float16"

	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/view"
)

// Element is a Go type that a [DType] describes.
//
// Other named 8- and 16-bit types are left out on purpose. They are mostly
// small floats held as bits, which would silently be added as integers.
// Convert such a slice's elements, or make a byte buffer and use [Buffer.As].
type Element interface {
	bool | int8 | uint8 | int16 | uint16 | float16.Float16 | BF16 |
		~int32 | ~uint32 | ~int64 | ~uint64 | ~int | ~uint |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// Of returns a view of s. Calls read and write the elements of s itself.
// A slice of int or uint has the integer type of its width.
func Of[T Element](s []T) Buffer {
	p := unsafe.Pointer(unsafe.SliceData(s))
	if never {
		escaped = p
	}
	return Buffer(view.Host(p, len(s)*int(unsafe.Sizeof(s[0])), uint8(dtypeOf[T]())))
}

// Of assigns to escaped, as far as the compiler can tell. That keeps slices off
// goroutine stacks, which move, so that Addr stays true.
var (
	never   bool
	escaped unsafe.Pointer //nolint:unused // only the compiler looks at it
)

// Elements returns the slice behind a host buffer. T must match the buffer's
// type, and the address must be aligned for it. A slice of symmetric or pinned
// memory must not be used after that is closed.
func Elements[T Element](b Buffer) ([]T, error) {
	v := view.View(b)
	if err := v.Err(); err != nil {
		return nil, errorf("Elements", err)
	}
	if device, ok := v.Device(); ok {
		return nil, errorf("Elements", fault.Argument("the buffer is on GPU %d, want host memory (see cudart.Copy)", device))
	}
	if want := dtypeOf[T](); b.DType() != want && b.DType() != 0 {
		return nil, errorf("Elements", fault.Argument("the buffer holds %v, want %v", b.DType(), want))
	}
	if v.Size() == 0 {
		return []T{}, nil
	}
	var zero T
	if align := unsafe.Alignof(zero); v.Addr()%align != 0 {
		return nil, errorf("Elements", fault.Argument("the buffer is at %#x, want a multiple of %d", v.Addr(), align))
	}
	return unsafe.Slice((*T)(v.Pointer()), b.Len()), nil
}

// wide is what turns Int32 into Int64 where int has 64 bits.
const wide = (Int64 - Int32) * DType(unsafe.Sizeof(0)/8)

var byKind = [...]DType{
	reflect.Bool: Bool, reflect.Int8: Int8, reflect.Uint8: Uint8, reflect.Int16: Int16, reflect.Uint16: Uint16,
	reflect.Int32: Int32, reflect.Uint32: Uint32, reflect.Int64: Int64, reflect.Uint64: Uint64,
	reflect.Int: Int32 + wide, reflect.Uint: Uint32 + wide,
	reflect.Float32: Float32, reflect.Float64: Float64, reflect.Complex64: Complex64, reflect.Complex128: Complex128,
}

func dtypeOf[T Element]() DType {
	switch any((*T)(nil)).(type) {
	case *float32:
		return Float32
	case *float16.Float16:
		return Float16
	case *BF16:
		return BFloat16
	}
	return byKind[reflect.TypeFor[T]().Kind()]
}
