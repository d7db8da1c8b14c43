package cudart

import (
	"math"
	"unsafe"

	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
)

// Share is the set of ways in which memory may be exported. Zero is none.
type Share uint

// The ways to share.
const (
	ShareFD     Share = cuda.MemHandleTypePosixFileDescriptor // on one machine
	ShareFabric Share = cuda.MemHandleTypeFabric              // on one NVLink fabric; needs IMEX
)

func (s Share) check(call string) error {
	if s&^(ShareFD|ShareFabric) != 0 {
		return refuse(call, "share is %#x, want ShareFD, ShareFabric, both or 0", uint(s))
	}
	return nil
}

// FabricHandle names memory or a multicast object to every host on its NVLink fabric.
type FabricHandle [64]byte

// Granularity gives the bytes that sizes and offsets must be multiples of, and
// those that are best for speed.
type Granularity struct{ MinimumBytes, RecommendedBytes int }

func granularity(device int, minimum, recommended int32, call func(*dl.Context, *uint64, int32) dl.Status) (Granularity, error) {
	in, err := primary(device)
	if err != nil {
		return Granularity{}, err
	}
	var least, best uint64
	if err = check(call(in, &least, minimum)); err == nil {
		err = check(call(in, &best, recommended))
	}
	return Granularity{int(least), int(best)}, err
}

func (g Granularity) check(call string, bytes int) error {
	if bytes <= 0 || bytes%max(g.MinimumBytes, 1) != 0 {
		return refuse(call, "the size is %d bytes, want a positive multiple of %d", bytes, g.MinimumBytes)
	}
	return nil
}

// shareable is a CUmemGenericAllocationHandle: physical memory or a multicast object.
type shareable struct {
	object
	bytes int
}

// SizeBytes returns the size that it was made or imported with.
func (s *shareable) SizeBytes() int { return s.bytes }

// Handle returns the CUmemGenericAllocationHandle.
func (s *shareable) Handle() uintptr { return s.handle.Load() }

// ExportFD returns a new file descriptor to send over a Unix socket
// (cuMemExportToShareableHandle). It keeps the object alive until the caller closes it.
func (s *shareable) ExportFD() (int, error) {
	var fd int32
	if err := s.export("ExportFD", unsafe.Pointer(&fd), ShareFD); err != nil {
		return -1, err
	}
	return int(fd), nil
}

// ExportFabric returns a handle to send by any means (cuMemExportToShareableHandle).
func (s *shareable) ExportFabric() (FabricHandle, error) {
	var h cuda.FabricHandle
	err := s.export("ExportFabric", unsafe.Pointer(&h), ShareFabric)
	return h.Data, err
}

func (s *shareable) export(call string, to unsafe.Pointer, as Share) error {
	handle, err := s.use(call, "object")
	if err != nil {
		return err
	}
	return check(cuda.MemExportToShareableHandle(s.in, to, handle, int32(as), 0))
}

func (s *shareable) importFD(device, fd, bytes int) error {
	if fd < 0 || fd > math.MaxInt32 {
		return refuse("import", "fd is %d, want an open descriptor", fd)
	}
	return s.importFrom(device, uintptr(fd), ShareFD, bytes) // the value itself, in place of a pointer
}

func (s *shareable) importFabric(device int, h FabricHandle, bytes int) error {
	held := dl.New[cuda.FabricHandle]()
	defer dl.Free(held)
	held.Data = h
	return s.importFrom(device, uintptr(unsafe.Pointer(held)), ShareFabric, bytes)
}

func (s *shareable) importFrom(device int, from uintptr, as Share, bytes int) error {
	if bytes <= 0 {
		return refuse("import", "the size is %d bytes, want the exporter's", bytes)
	}
	s.bytes = bytes
	return s.create(device, func(in *dl.Context, handle *uintptr) dl.Status {
		return cuda.MemImportFromShareableHandle(in, handle, from, int32(as))
	})
}
