package cudart

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/view"
)

// Memory owns a range of device memory.
type Memory struct {
	object
	buf  buffer.Buffer
	free func(*dl.Context, uintptr) dl.Status
	// pooled memory comes from Stream.Alloc.
	pooled bool
}

func sizeOf(call string, t buffer.DType, n int) (uint64, error) {
	switch {
	case t.Size() == 0:
		return 0, refuse(call, "type is %v, want one of package buffer's", t)
	case n < 0 || n > math.MaxInt/t.Size():
		return 0, refuse(call, "length is %d, want 0 to %d", n, math.MaxInt/t.Size())
	}
	return max(uint64(n*t.Size()), 1), nil // the driver refuses 0
}

func (m *Memory) alloc(device int, t buffer.DType, n int, call func(*dl.Context, *uintptr, uint64) dl.Status) error {
	bytes, err := sizeOf("Alloc", t, n)
	if err != nil {
		return err
	}
	err = m.create(device, func(in *dl.Context, addr *uintptr) dl.Status { return call(in, addr, bytes) })
	m.buf, m.free = buffer.OnDevice(device, m.handle.Load(), t, n), cuda.MemFree
	return err
}

// Alloc allocates n elements on a device (cuMemAlloc). They are not zeroed.
func Alloc(device int, t buffer.DType, n int) (*Memory, error) {
	m := new(Memory)
	return made(m, m.alloc(device, t, n, cuda.MemAlloc))
}

// Alloc allocates n elements from the device's pool, for work that follows on
// the stream (cuMemAllocAsync). Unlike the function Alloc it waits for no other
// work. It needs [MemoryPoolsSupported].
func (s *Stream) Alloc(t buffer.DType, n int) (*Memory, error) {
	_, stream, err := s.use("Alloc")
	if err != nil {
		return nil, err
	}
	m := &Memory{pooled: true}
	return made(m, m.alloc(s.device, t, n, func(in *dl.Context, addr *uintptr, bytes uint64) dl.Status {
		return cuda.MemAllocAsync(in, addr, bytes, stream)
	}))
}

// Free closes m, which came from [Stream.Alloc], and returns it to the pool once
// the stream's earlier work has finished (cuMemFreeAsync). It never waits.
func (s *Stream) Free(m *Memory) error {
	if m == nil {
		return nil
	}
	if !m.pooled {
		return refuse("Free", "the memory is not from Stream.Alloc, want its own Close")
	}
	_, stream, err := s.useOn("Free", m.device)
	if err != nil {
		return err
	}
	return m.release(func(in *dl.Context, addr uintptr) dl.Status { return cuda.MemFreeAsync(in, addr, stream) })
}

// Buffer returns the memory. After Close it returns a Buffer that every call refuses.
func (m *Memory) Buffer() buffer.Buffer { return m.whileOpen(m.buf) }

func (o *object) whileOpen(b buffer.Buffer) buffer.Buffer {
	if _, err := o.use("Buffer", "memory"); err != nil {
		return buffer.Buffer(view.Invalid(fmt.Errorf("%w: %w", err, ErrArgument)))
	}
	return b
}

// Close frees the memory (cuMemFree, or cuIpcCloseMemHandle). Work that uses it must have finished.
func (m *Memory) Close() error {
	if m == nil {
		return nil
	}
	return m.release(m.free)
}

// DeviceOf returns the GPU whose memory addr is in, or false for any other
// address, pinned memory included (cuPointerGetAttribute).
func DeviceOf(addr uintptr) (device int, ok bool, err error) {
	if _, err := DeviceCount(); err != nil {
		return 0, false, err
	}
	kind, err := memoryType(nil, addr)
	if err != nil || kind == 0 || kind == cuda.MemorytypeHost {
		return 0, false, err
	}
	var ordinal int32
	err = check(cuda.PointerGetAttribute(nil, unsafe.Pointer(&ordinal), cuda.PointerAttributeDeviceOrdinal, addr))
	return int(ordinal), err == nil, err
}

// memoryType returns a CUmemorytype, or 0 for memory that the driver does not know.
func memoryType(in *dl.Context, addr uintptr) (int32, error) {
	var kind int32
	s := cuda.PointerGetAttribute(in, unsafe.Pointer(&kind), cuda.PointerAttributeMemoryType, addr)
	if s.Is(cuda.ErrorInvalidValue) {
		return 0, nil
	}
	return kind, check(s)
}
