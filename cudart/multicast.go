package cudart

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/bind/poll"
)

// Multicast is an NVSwitch object through which one multimem instruction
// reaches memory on several GPUs. Offsets and sizes are in bytes, and multiples
// of [MulticastGranularity]. To set one up:
//
//  1. One rank calls [NewMulticast] and exports it; the others import it.
//  2. Each rank calls AddDevice. Agree that all have succeeded: the next steps wait for that.
//  3. Each rank binds its own memory, maps the object with [Reservation.MapMulticast] and sets access.
//  4. Ranks synchronize before the first use.
//
// To undo it, close the Multicast, then the Reservation, and the memory last.
type Multicast struct {
	shareable
	mu    sync.Mutex
	bound []binding
}

type binding struct {
	in            *dl.Context
	id            int32
	offset, bytes int
}

func multicastProp(call string, teamSize, bytes int, share Share) (*cuda.MulticastProp, error) {
	if teamSize < 1 || teamSize > math.MaxInt32 || bytes < 0 {
		return nil, refuse(call, "asked for %d bytes on %d devices, want a size and at least one device", bytes, teamSize)
	}
	return &cuda.MulticastProp{NumDevices: uint32(teamSize), Size: uint64(bytes), HandleTypes: uint64(share)}, share.check(call)
}

// MulticastGranularity returns the granularity of an object of about that size,
// and of what is bound to it (cuMulticastGetGranularity).
func MulticastGranularity(device, teamSize, bytes int, share Share) (Granularity, error) {
	prop, err := multicastProp("MulticastGranularity", teamSize, bytes, share)
	if err != nil {
		return Granularity{}, err
	}
	return granularity(device, cuda.MulticastGranularityMinimum, cuda.MulticastGranularityRecommended,
		func(in *dl.Context, bytes *uint64, option int32) dl.Status {
			return cuda.MulticastGetGranularity(in, bytes, prop, option)
		})
}

// NewMulticast makes an object for a team of teamSize devices, each of which
// binds up to bytes (cuMulticastCreate). It does not add device to the team.
func NewMulticast(device, teamSize, bytes int, share Share) (*Multicast, error) {
	prop, err := multicastProp("NewMulticast", teamSize, bytes, share)
	if err != nil {
		return nil, err
	}
	g, err := MulticastGranularity(device, teamSize, bytes, share)
	if err == nil {
		err = g.check("NewMulticast", bytes)
	}
	if err != nil {
		return nil, err
	}
	m := &Multicast{shareable: shareable{bytes: bytes}}
	return made(m, m.create(device, func(in *dl.Context, handle *uintptr) dl.Status {
		return cuda.MulticastCreate(in, handle, prop)
	}))
}

// ImportMulticastFD opens an exported object of the given size, through a
// device's context (cuMemImportFromShareableHandle). The caller still closes fd.
func ImportMulticastFD(device, fd, bytes int) (*Multicast, error) {
	m := new(Multicast)
	return made(m, m.importFD(device, fd, bytes))
}

// ImportMulticastFabric is ImportMulticastFD for a fabric handle.
func ImportMulticastFabric(device int, h FabricHandle, bytes int) (*Multicast, error) {
	m := new(Multicast)
	return made(m, m.importFabric(device, h, bytes))
}

// AddDevice adds a device to the team, for good (cuMulticastAddDevice).
func (m *Multicast) AddDevice(device int) error {
	handle, err := m.use("AddDevice", "multicast object")
	if err != nil {
		return err
	}
	id, err := Device(device).id()
	if err != nil {
		return err
	}
	return check(cuda.MulticastAddDevice(m.in, handle, id))
}

// Bind puts bytes of p, from pOffset on, at offset in the object
// (cuMulticastBindMem). p is from [AllocPhysical], on a device of the team.
//
// It waits until the team is complete. If ctx ends first, a thread stays in the
// driver until then. It can fail although [MulticastSupported] is set: with
// ErrOutOfMemory if the switch has no slot, ErrSystemNotReady or ErrIllegalState.
func (m *Multicast) Bind(ctx context.Context, offset int, p *PhysicalMemory, pOffset, bytes int) error {
	if p == nil {
		return refuse("Bind", "the memory is nil, want some from AllocPhysical")
	}
	handle, closedErr := m.use("Bind", "multicast object")
	memory, err := p.use("Bind", "memory")
	err = cmp.Or(closedErr, err, within("Bind", offset, bytes, m.bytes), within("Bind", pOffset, bytes, p.bytes))
	if err != nil {
		return err
	}
	b := binding{in: p.in, offset: offset, bytes: bytes}
	if b.id, err = Device(p.device).id(); err != nil {
		return err
	}
	err = poll.Detached(ctx, func() error {
		return check(cuda.MulticastBindMem(p.in, handle, uint64(offset), memory, uint64(pOffset), uint64(bytes), 0))
	}, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.handle.Load() == handle {
			_ = b.undo(handle) // nobody is left to tell
		}
	})
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.bound = append(m.bound, b)
	}
	return err
}

func (b binding) undo(multicast uintptr) error {
	return check(cuda.MulticastUnbind(b.in, multicast, b.id, uint64(b.offset), uint64(b.bytes)))
}

// Unbind undoes the Bind of a device's memory at offset (cuMulticastUnbind).
func (m *Multicast) Unbind(device, offset int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	handle, err := m.use("Unbind", "multicast object")
	if err != nil {
		return err
	}
	id, err := Device(device).id()
	if err != nil {
		return err
	}
	for i, b := range m.bound {
		if b.id == id && b.offset == offset {
			m.bound = slices.Delete(m.bound, i, i+1)
			return b.undo(handle)
		}
	}
	return refuse("Unbind", "GPU %d has nothing bound at offset %d, want an offset given to Bind", device, offset)
}

// Close undoes each Bind made through m, and releases the handle (cuMemRelease).
func (m *Multicast) Close() error {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	handle, ok := m.take()
	if !ok {
		return nil
	}
	var err error
	for _, b := range m.bound {
		err = errors.Join(err, b.undo(handle))
	}
	return errors.Join(err, check(cuda.MemRelease(m.in, handle)))
}
