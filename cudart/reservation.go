package cudart

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/bind/poll"
)

// Reservation is a range of device addresses that memory is mapped into.
// Offsets and sizes are in bytes, and multiples of the [Granularity].
type Reservation struct {
	object
	bytes  int
	mu     sync.Mutex
	mapped map[int]int // size by offset
}

// Reserve sets addresses aside, through a device's context (cuMemAddressReserve).
// alignBytes is a power of two, or 0 for the default.
func Reserve(device, bytes, alignBytes int) (*Reservation, error) {
	switch {
	case bytes <= 0:
		return nil, refuse("Reserve", "the size is %d bytes, want more than 0", bytes)
	case alignBytes < 0 || alignBytes&(alignBytes-1) != 0:
		return nil, refuse("Reserve", "the alignment is %d, want 0 or a power of two", alignBytes)
	}
	r := &Reservation{bytes: bytes, mapped: map[int]int{}}
	return made(r, r.create(device, func(in *dl.Context, addr *uintptr) dl.Status {
		return cuda.MemAddressReserve(in, addr, uint64(bytes), uint64(alignBytes), 0, 0)
	}))
}

// Buffer returns the whole range, as bytes on the device given to Reserve.
// Only parts that are mapped and accessible may be used.
func (r *Reservation) Buffer() buffer.Buffer {
	return r.whileOpen(buffer.OnDevice(r.device, r.handle.Load(), buffer.Uint8, r.bytes))
}

func within(call string, offset, bytes, size int) error {
	if offset < 0 || bytes <= 0 || bytes > size-offset {
		return refuse(call, "asked for %d bytes at offset %d, want a range within %d bytes", bytes, offset, size)
	}
	return nil
}

// Map maps all of p at offset (cuMemMap). No device can reach it before SetAccess.
func (r *Reservation) Map(offset int, p *PhysicalMemory) error {
	if p == nil {
		return refuse("Map", "the memory is nil, want some")
	}
	return r.mapAt(context.Background(), offset, &p.shareable)
}

// MapMulticast is Map for a multicast object, whose addresses are for multimem
// instructions only. It waits until the object's team is complete. If ctx ends
// first, a thread stays in the driver until then.
func (r *Reservation) MapMulticast(ctx context.Context, offset int, m *Multicast) error {
	if m == nil {
		return refuse("MapMulticast", "the multicast object is nil, want one")
	}
	return r.mapAt(ctx, offset, &m.shareable)
}

func (r *Reservation) mapAt(ctx context.Context, offset int, s *shareable) error {
	base, closedErr := r.use("Map", "reservation")
	handle, err := s.use("Map", "memory")
	if err = cmp.Or(closedErr, err, within("Map", offset, s.bytes, r.bytes)); err != nil {
		return err
	}
	addr, bytes := base+uintptr(offset), uint64(s.bytes)
	err = poll.Detached(ctx,
		func() error { return check(cuda.MemMap(r.in, addr, bytes, 0, handle, 0)) },
		func() { cuda.MemUnmap(r.in, addr, bytes) })
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.mapped[offset] = s.bytes
	}
	return err
}

// SetAccess lets devices read and write a range of whole mappings
// (cuMemSetAccess). It may wait for work on the GPU.
func (r *Reservation) SetAccess(offset, bytes int, devices ...int) error {
	base, err := r.use("SetAccess", "reservation")
	if err = cmp.Or(err, within("SetAccess", offset, bytes, r.bytes)); err != nil {
		return err
	}
	if len(devices) == 0 {
		return refuse("SetAccess", "no device is given, want at least one")
	}
	access := make([]cuda.AccessDesc, len(devices))
	for i, device := range devices {
		if _, err := Device(device).id(); err != nil {
			return err
		}
		access[i] = cuda.AccessDesc{Location: locationOf(device), Flags: cuda.MemAccessFlagsProtReadwrite}
	}
	return check(cuda.MemSetAccess(r.in, base+uintptr(offset), uint64(bytes), &access[0], uint64(len(access))))
}

// Unmap undoes the mapping at offset (cuMemUnmap). It may wait for work on the GPU.
func (r *Reservation) Unmap(offset int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	base, err := r.use("Unmap", "reservation")
	if err != nil {
		return err
	}
	if _, ok := r.mapped[offset]; !ok {
		return refuse("Unmap", "nothing is mapped at offset %d, want an offset given to Map", offset)
	}
	return r.unmap(base, offset)
}

func (r *Reservation) unmap(base uintptr, offset int) error {
	defer delete(r.mapped, offset)
	return check(cuda.MemUnmap(r.in, base+uintptr(offset), uint64(r.mapped[offset])))
}

// Close unmaps what is still mapped, and frees the addresses (cuMemAddressFree).
func (r *Reservation) Close() error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	base, ok := r.take()
	if !ok {
		return nil
	}
	var err error
	for offset := range r.mapped {
		err = errors.Join(err, r.unmap(base, offset))
	}
	return errors.Join(err, check(cuda.MemAddressFree(r.in, base, uint64(r.bytes))))
}
