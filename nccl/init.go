package nccl

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"

	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/bind/dl"
	raw "github.com/goccl/goccl/internal/bind/nccl"
	"github.com/goccl/goccl/internal/bind/poll"
)

// InitRank joins a communicator of size ranks, on a device (ncclCommInitRankConfig).
// It returns when all have joined. config may be nil. Ranks of one process call
// it from a goroutine each, never inside a [Group].
//
// If ctx ends, a non-blocking communicator is aborted. A blocking one cannot be:
// a thread stays in NCCL until the other ranks come.
func InitRank(ctx context.Context, device, size int, id UniqueID, rank int, config *Config) (*Comm, error) {
	switch {
	case size < 1 || size > math.MaxInt32:
		return nil, refuse("InitRank", "size is %d, want at least 1", size)
	case rank < 0 || rank >= size:
		return nil, refuse("InitRank", "rank is %d, want 0 to %d", rank, size-1)
	case id == UniqueID{}:
		return nil, refuse("InitRank", "the ID is zero, want one from NewUniqueID")
	}
	if err := config.check("InitRank"); err != nil {
		return nil, err
	}
	c, err := newComm(device, rank, size, config.nonBlocking(false))
	if err != nil {
		return nil, err
	}
	if config == nil {
		config = new(Config)
	}
	settings := *config
	err = c.complete(ctx, func() error {
		out := dl.New[outcome]()
		err := started(raw.CommInitRankConfig(c.in, &out.handle, int32(size), raw.UniqueID{Internal: id}, int32(rank), settings.fill(&out.config)))
		// Unlike Split, this writes its handle and copies the configuration at once.
		c.handle.Store(out.handle)
		dl.Free(out)
		if err != nil {
			return errors.Join(err, Abort(c))
		}
		return nil
	}, func() { _ = Abort(c) })
	if err == nil {
		return c, nil
	}
	if c.nonBlocking || ctx.Err() == nil { // no thread is left in NCCL
		err = errors.Join(err, Abort(c))
	}
	return nil, err
}

func newComm(device, rank, size int, nonBlocking bool) (*Comm, error) {
	version, err := supported()
	if err != nil {
		return nil, err
	}
	in, err := contextOf(device)
	if err != nil {
		return nil, err
	}
	major, err := cudart.Device(device).Attribute(cudart.ComputeCapabilityMajor)
	if err != nil {
		return nil, err
	}
	return &Comm{
		in: in, device: device, rank: rank, size: size,
		version: version, nonBlocking: nonBlocking, float8: version >= reducesFloat8 && major >= 9,
	}, nil
}

// InitAll makes a blocking communicator with rank i on devices[i], all in this
// process (ncclCommInitAll). With no devices, it takes every visible one.
func InitAll(ctx context.Context, devices ...int) ([]*Comm, error) {
	if len(devices) == 0 {
		n, err := cudart.DeviceCount()
		if err != nil {
			return nil, err
		}
		for device := range n {
			devices = append(devices, device)
		}
	}
	comms, ordinals := make([]*Comm, len(devices)), make([]int32, len(devices))
	for rank, device := range devices {
		if slices.Contains(devices[:rank], device) {
			return nil, refuse("InitAll", "device %d is given twice, want each once", device)
		}
		var err error
		if comms[rank], err = newComm(device, rank, len(devices), (*Config)(nil).nonBlocking(false)); err != nil {
			return nil, err
		}
		ordinals[rank] = int32(device)
	}
	err := poll.Detached(ctx, func() error { return initAll(comms, ordinals) }, func() { _ = Abort(comms...) })
	if err != nil {
		return nil, err
	}
	return comms, nil
}

func initAll(comms []*Comm, devices []int32) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handles := make([]uintptr, len(comms))
	err := started(raw.CommInitAll(comms[0].in, &handles[0], int32(len(comms)), &devices[0]))
	for i, c := range comms {
		c.handle.Store(handles[i])
	}
	for _, c := range comms {
		if err == nil { // NCCL_COMM_BLOCKING=0 makes even these non-blocking
			err = c.Ready(context.Background())
		}
	}
	if err != nil {
		return errors.Join(err, Abort(comms...))
	}
	return nil
}
