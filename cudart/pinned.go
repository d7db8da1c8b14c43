package cudart

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/view"
)

// PinnedMemory owns page-locked host memory. Streams on every device can copy
// it without blocking, and their kernels can read and write it.
type PinnedMemory struct {
	object
	host, mapped buffer.Buffer
}

// AllocPinned allocates n elements of pinned memory through a device's context
// (cuMemHostAlloc, portable and mapped). They are not zeroed.
func AllocPinned(device int, t buffer.DType, n int) (*PinnedMemory, error) {
	bytes, err := sizeOf("AllocPinned", t, n)
	if err != nil {
		return nil, err
	}
	m := new(PinnedMemory)
	err = m.create(device, func(in *dl.Context, addr *uintptr) dl.Status {
		return cuda.MemHostAlloc(in, addr, bytes, cuda.MemhostallocPortable|cuda.MemhostallocDevicemap)
	})
	if err != nil {
		return nil, err
	}
	addr := m.handle.Load()
	var mapped uintptr
	if err := check(cuda.MemHostGetDevicePointer(m.in, &mapped, addr, 0)); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.host = buffer.Buffer(view.Host(dl.Pointer(addr), n*t.Size(), uint8(t)))
	m.mapped = buffer.OnDevice(device, mapped, t, n)
	ourPinned.add(addr, uintptr(bytes))
	return m, nil
}

// Buffer returns the memory as the host sees it; [buffer.Elements] gives its
// slice. After Close it returns a Buffer that every call refuses.
func (m *PinnedMemory) Buffer() buffer.Buffer { return m.whileOpen(m.host) }

// Mapped returns the same memory as a buffer on the device (cuMemHostGetDevicePointer).
func (m *PinnedMemory) Mapped() buffer.Buffer { return m.whileOpen(m.mapped) }

// Close frees the memory (cuMemFreeHost). Its slices must not be used afterwards.
func (m *PinnedMemory) Close() error {
	if m == nil {
		return nil
	}
	return m.release(func(in *dl.Context, addr uintptr) dl.Status {
		ourPinned.remove(addr)
		return cuda.MemFreeHost(in, addr)
	})
}

// ourPinned spares hot calls from asking the driver about AllocPinned's memory.
var ourPinned ranges

type span struct{ addr, bytes uintptr }

// ranges is a set of disjoint spans.
type ranges struct {
	mu    sync.RWMutex
	spans []span // by address
}

// after returns the index of the first span that starts beyond addr.
func (r *ranges) after(addr uintptr) int {
	i, found := slices.BinarySearchFunc(r.spans, addr, func(s span, addr uintptr) int { return cmp.Compare(s.addr, addr) })
	if found {
		i++
	}
	return i
}

func (r *ranges) add(addr, bytes uintptr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spans = slices.Insert(r.spans, r.after(addr), span{addr, bytes})
}

func (r *ranges) remove(addr uintptr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spans = slices.DeleteFunc(r.spans, func(s span) bool { return s.addr == addr })
}

func (r *ranges) cover(addr, bytes uintptr) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	i := r.after(addr) - 1
	return i >= 0 && addr+bytes <= r.spans[i].addr+r.spans[i].bytes
}

// reachable refuses a host range that is not pinned. The GPU would use it after
// the call has returned, when Go may have freed it.
func reachable(in *dl.Context, call, name string, addr uintptr, bytes int) error {
	if bytes == 0 || ourPinned.cover(addr, uintptr(bytes)) {
		return nil
	}
	for _, end := range [...]uintptr{addr, addr + uintptr(bytes) - 1} {
		kind, err := memoryType(in, end)
		if err != nil {
			return err
		}
		if kind == 0 {
			return refuse(call, "%s is ordinary host memory, want device or pinned memory (see AllocPinned and Copy)", name)
		}
	}
	return nil
}
