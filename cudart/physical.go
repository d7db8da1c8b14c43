package cudart

import (
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
)

// PhysicalMemory is device memory that has no address until it is mapped into a [Reservation].
type PhysicalMemory struct{ shareable }

// allocationProp describes memory that network adapters can reach, wherever the
// device allows that. NCCL cannot register any other with its network.
func allocationProp(call string, device int, share Share) (*cuda.AllocationProp, error) {
	if err := share.check(call); err != nil {
		return nil, err
	}
	rdma, err := Device(device).Attribute(cuda.AttributeGPUDirectRDMAWithVMMSupported)
	return &cuda.AllocationProp{
		Type: cuda.MemAllocationTypePinned, RequestedHandleTypes: int32(share), Location: locationOf(device),
		AllocFlagsGpuDirectRDMACapable: byte(rdma),
	}, err
}

func locationOf(device int) cuda.Location {
	return cuda.Location{Type: cuda.MemLocationTypeDevice, Id: int32(device)}
}

// PhysicalGranularity returns the granularity of [AllocPhysical] and of mappings
// (cuMemGetAllocationGranularity).
func PhysicalGranularity(device int, share Share) (Granularity, error) {
	prop, err := allocationProp("PhysicalGranularity", device, share)
	if err != nil {
		return Granularity{}, err
	}
	return granularityOf(prop)
}

func granularityOf(prop *cuda.AllocationProp) (Granularity, error) {
	return granularity(int(prop.Location.Id), cuda.MemAllocGranularityMinimum, cuda.MemAllocGranularityRecommended,
		func(in *dl.Context, bytes *uint64, option int32) dl.Status {
			return cuda.MemGetAllocationGranularity(in, bytes, prop, option)
		})
}

// AllocPhysical allocates memory that is not zeroed (cuMemCreate), and fit for
// GPUDirect RDMA if the device is. Without IMEX, ShareFabric fails with
// ErrNotPermitted or ErrNotSupported, whatever the device's attributes say.
func AllocPhysical(device, bytes int, share Share) (*PhysicalMemory, error) {
	prop, err := allocationProp("AllocPhysical", device, share)
	if err != nil {
		return nil, err
	}
	g, err := granularityOf(prop)
	if err == nil {
		err = g.check("AllocPhysical", bytes)
	}
	if err != nil {
		return nil, err
	}
	p := &PhysicalMemory{shareable{bytes: bytes}}
	return made(p, p.create(device, func(in *dl.Context, handle *uintptr) dl.Status {
		return cuda.MemCreate(in, handle, uint64(bytes), prop, 0)
	}))
}

// ImportPhysicalFD opens exported memory of the given size, through a device's
// context (cuMemImportFromShareableHandle). The caller still closes fd.
func ImportPhysicalFD(device, fd, bytes int) (*PhysicalMemory, error) {
	p := new(PhysicalMemory)
	return made(p, p.importFD(device, fd, bytes))
}

// ImportPhysicalFabric is ImportPhysicalFD for a fabric handle.
func ImportPhysicalFabric(device int, h FabricHandle, bytes int) (*PhysicalMemory, error) {
	p := new(PhysicalMemory)
	return made(p, p.importFabric(device, h, bytes))
}

// Close releases the handle (cuMemRelease). The memory lives on while it is mapped or exported.
func (p *PhysicalMemory) Close() error {
	if p == nil {
		return nil
	}
	return p.release(cuda.MemRelease)
}
