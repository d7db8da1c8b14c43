// Package view is the inside of buffer.Buffer: a typed range of host or device memory.
//
// A Buffer converts to a View and back, which gives the library what users
// must not have: the Go pointer and the symmetric segment.
package view

import (
	"math"
	"unsafe"
)

// View is a typed range of memory that owns nothing. The zero View is empty and untyped.
//
// It has four words, the most that the compiler keeps in registers. With a
// fifth, every method call copies it through memory.
type View struct {
	ptr   unsafe.Pointer // host memory; a pointer, so that the collector sees it
	addr  uintptr        // device memory
	note  *note
	shape uint64 // from the top: bytes, the GPU's ordinal + 1 or zero on the host, a buffer.DType
}

const (
	dtypeMask   = 1<<5 - 1
	deviceShift = 5
	deviceMask  = (1<<11 - 1) << deviceShift
	bytesShift  = 16
)

// The limits of a view.
const (
	MaxDevice = deviceMask>>deviceShift - 1
	MaxBytes  = min(1<<(64-bytesShift)-1, math.MaxInt)
)

// note holds what few views have, to keep all of them small.
type note struct {
	err     error
	segment *Segment
}

// Host returns a view of host memory.
func Host(p unsafe.Pointer, bytes int, dtype uint8) View {
	return View{ptr: p, shape: uint64(bytes)<<bytesShift | uint64(dtype)}
}

// OfBytes returns an untyped view of b.
func OfBytes(b []byte) View { return Host(unsafe.Pointer(unsafe.SliceData(b)), len(b), 0) }

// OnDevice returns a view of a GPU's memory.
func OnDevice(device int, addr uintptr, bytes int, dtype uint8) View {
	return View{addr: addr, shape: uint64(bytes)<<bytesShift | uint64(device+1)<<deviceShift | uint64(dtype)}
}

// Invalid returns an empty view that every call refuses with err.
func Invalid(err error) View { return View{note: &note{err: err}} }

// Err says why the view must not be used: it was made wrongly, or its segment is closed.
func (v View) Err() error {
	switch {
	case v.note == nil:
		return nil
	case v.note.segment != nil && v.note.segment.Closed():
		return ErrSegmentClosed
	}
	return v.note.err
}

// Plain reports whether the view is valid host memory outside any segment.
func (v View) Plain() bool { return v.note == nil && v.OnHost() }

// Size returns the length in bytes.
func (v View) Size() int { return int(v.shape >> bytesShift) }

// DType returns the number of the view's buffer.DType.
func (v View) DType() uint8 { return uint8(v.shape & dtypeMask) }

// Device returns the GPU's ordinal, or 0 and false for host memory.
func (v View) Device() (int, bool) {
	return max(int(v.shape&deviceMask>>deviceShift)-1, 0), !v.OnHost()
}

// OnHost reports whether the view is of host memory.
func (v View) OnHost() bool { return v.shape&deviceMask == 0 }

// Addr returns the address of the first byte.
func (v View) Addr() uintptr { return v.addr + uintptr(v.ptr) }

// Pointer returns the first byte of a host view.
func (v View) Pointer() unsafe.Pointer { return v.ptr }

// Bytes returns the memory of a host view.
func (v View) Bytes() []byte { return unsafe.Slice((*byte)(v.ptr), v.Size()) }

// Cut returns n bytes from offset on. The caller keeps them in range.
func (v View) Cut(offset, n int) View {
	switch {
	case !v.OnHost():
		v.addr += uintptr(offset)
	case offset < v.Size(): // a pointer past the end would keep the next object alive
		v.ptr = unsafe.Add(v.ptr, offset)
	}
	v.shape = uint64(n)<<bytesShift | v.shape&(deviceMask|dtypeMask)
	return v
}

// As returns the same bytes as another type.
func (v View) As(dtype uint8) View {
	v.shape = v.shape&^dtypeMask | uint64(dtype)
	return v
}

// Segment returns the symmetric segment that the view lies in, or nil.
func (v View) Segment() *Segment {
	if v.note == nil {
		return nil
	}
	return v.note.segment
}

// Untagged returns the same bytes as ordinary memory, outside any segment.
func (v View) Untagged() View {
	v.note = nil
	return v
}

// Overlaps reports whether the two views share a byte.
func (v View) Overlaps(w View) bool {
	return max(v.Addr(), w.Addr()) < min(v.end(), w.end()) && v.beside(w)
}

// Same reports whether the two views cover the very same bytes.
func (v View) Same(w View) bool {
	return (v.shape^w.shape)&^dtypeMask == 0 && v.Addr() == w.Addr()
}

func (v View) end() uintptr { return v.addr + uintptr(v.ptr) + uintptr(v.shape>>bytesShift) }

// beside reports whether both views are on the host, or on one GPU.
func (v View) beside(w View) bool { return (v.shape^w.shape)&deviceMask == 0 }
