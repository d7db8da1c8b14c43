package nccl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/bind/dl"
	raw "github.com/goccl/goccl/internal/bind/nccl"
	"github.com/goccl/goccl/internal/bind/poll"
)

// Comm is one rank of a communicator. One goroutine at a time may use it.
type Comm struct {
	handle             atomic.Uintptr // 0 once closed
	in                 *dl.Context
	device, rank, size int
	version            Version
	nonBlocking        bool
	float8             bool                // whether NCCL and the GPU can reduce 8-bit floats
	finalized          bool                // or revoked: NCCL refuses a second of either
	scaled             map[Op]buffer.DType // from NewPreMulSum
}

// outcome is the C memory of a call that NCCL may finish in the background.
// If nobody waits for that, its few bytes are never freed.
type outcome struct {
	handle uintptr
	config nativeConfig
}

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

// complete makes a call that waits for peers, and waits until it has ended or
// ctx has. undo is for a blocking call that succeeds after ctx has ended.
func (c *Comm) complete(ctx context.Context, call func() error, undo func()) error {
	if !c.nonBlocking {
		return poll.Detached(ctx, func() error { return c.block(call) }, undo)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := call(); err != nil {
		return err
	}
	return c.Ready(ctx)
}

// block makes a call on a communicator that seems to be blocking. NCCL also reads
// NCCL_COMM_BLOCKING from its configuration files, so the call may only have begun.
func (c *Comm) block(call func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Any other failure is an older one, which Revoke and Shrink are there to get past.
	if err := call(); err != nil || !errors.Is(c.AsyncError(), ErrInProgress) {
		return err
	}
	return c.Ready(context.Background())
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

// orNone stands in for the nil that Split gives a rank with NoColor.
func (c *Comm) orNone() *Comm {
	if c == nil {
		return &Comm{device: -1, rank: -1}
	}
	return c
}

// Rank returns this rank's number, or -1 on nil.
func (c *Comm) Rank() int { return c.orNone().rank }

// Size returns the number of ranks, or 0 on nil.
func (c *Comm) Size() int { return c.orNone().size }

// Device returns the ordinal of this rank's GPU, or -1 on nil.
func (c *Comm) Device() int { return c.orNone().device }

// Handle returns the ncclComm_t, or 0 on nil and once it is closed.
func (c *Comm) Handle() uintptr { return c.orNone().handle.Load() }

func (c *Comm) use(call string) (uintptr, error) {
	if c != nil {
		if handle := c.handle.Load(); handle != 0 {
			return handle, nil
		}
	}
	return 0, c.unusable(call)
}

func (c *Comm) unusable(call string) error {
	if c == nil {
		return refuse(call, "the communicator is nil, want one that this rank is in")
	}
	return fmt.Errorf("nccl: %s: the communicator is %w", call, ErrClosed)
}

// AsyncError returns nil, ErrInProgress, or the failure of earlier work
// (ncclCommGetAsyncError). Like any other method, it must not overlap another.
func (c *Comm) AsyncError() error {
	handle, err := c.use("AsyncError")
	if err != nil {
		return err
	}
	var state int32
	if err := check(raw.CommGetAsyncError(handle, &state)); err != nil {
		return err
	}
	return check(raw.SymCommGetAsyncError.Returned(state))
}

func (c *Comm) settled() (bool, error) {
	err := c.AsyncError()
	if errors.Is(err, ErrInProgress) {
		return false, nil
	}
	return true, err
}

// Ready waits until no call is in progress: the work is then on its stream, and
// the next call may be made. After an error, abort the communicator.
func (c *Comm) Ready(ctx context.Context) error { return poll.Until(ctx, c.settled) }

// Wait waits until the communicator is ready and s is idle. Unlike
// [cudart.Stream.Synchronize] it sees NCCL's failures, after which the stream
// may never finish. After an error, abort the communicator.
func (c *Comm) Wait(ctx context.Context, s *cudart.Stream) error {
	return poll.Until(ctx, func() (bool, error) {
		if ready, err := c.settled(); !ready || err != nil {
			return false, err
		}
		if idle, err := s.Query(); !idle {
			return false, err
		}
		return c.settled()
	})
}
