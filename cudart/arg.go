package cudart

import (
	"encoding/binary"
	"unsafe"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/view"
)

// Arg is one argument of a kernel, from [Value], [Pointer] or [Struct]. Making
// one allocates nothing.
type Arg struct {
	param     param
	bits      uint64
	data      []byte // a struct; or, for an invalid Arg, the reason
	hostBytes int    // of a pointer to the host, which must be pinned
}

// Scalar is a Go type that C has too. int and uint are left out, since they are
// not C's int: say int32 or int64.
type Scalar interface {
	~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~uintptr | ~float32 | ~float64
}

// Value passes a number.
func Value[T Scalar](v T) Arg {
	a := Arg{param: param{bytes: int(unsafe.Sizeof(v)), class: integer}}
	if one := T(1); one/2 != 0 {
		a.param.class = float
	}
	*(*T)(unsafe.Pointer(&a.bits)) = v
	return a
}

// Pointer passes the address of device or pinned memory. The zero Buffer passes NULL.
func Pointer(b buffer.Buffer) Arg {
	v := view.View(b)
	if err := v.Err(); err != nil {
		return Arg{param: param{class: invalid}, data: []byte(err.Error())}
	}
	a := Value(uint64(v.Addr()))
	if v.OnHost() {
		a.hostBytes = v.Size()
	}
	return a
}

// Struct passes *p by value, as it is at the launch. T must have the C struct's
// layout and hold no Go pointer; device addresses go in as uintptr.
func Struct[T any](p *T) Arg {
	if p == nil {
		return Arg{param: param{class: invalid}, data: []byte("Struct was given nil")}
	}
	size := int(unsafe.Sizeof(*p))
	return Arg{param: param{bytes: size}, data: unsafe.Slice((*byte)(unsafe.Pointer(p)), size)}
}

// frame is where the driver reads a launch's arguments. It is on the heap, which
// never moves, so it can hold the addresses as integers.
type frame struct {
	values [][]byte
	addrs  []uintptr // never empty
}

func newFrame(params []param) *frame {
	f := &frame{addrs: make([]uintptr, len(params)+1)}
	for i, p := range params {
		f.values = append(f.values, make([]byte, max(p.bytes, 16)))
		f.addrs[i] = uintptr(unsafe.Pointer(&f.values[i][0]))
	}
	return f
}

func (f *frame) set(i int, a *Arg) {
	if a.data != nil {
		copy(f.values[i], a.data)
	} else {
		binary.NativeEndian.PutUint64(f.values[i], a.bits)
	}
}
