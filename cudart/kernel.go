package cudart

import (
	"math"

	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
)

// Kernel is a function of a [Module], and usable until that is closed.
type Kernel struct {
	module *Module
	name   string
	handle uintptr
	params []param
	frames chan *frame // idle ones; unlike a sync.Pool, it survives collections
}

// Dim is an extent in three dimensions. A Y or Z of 0 means 1.
type Dim struct{ X, Y, Z int }

// LaunchConfig is what CUDA C++ writes between <<< and >>>.
type LaunchConfig struct {
	Grid        Dim // in blocks
	Block       Dim // in threads
	SharedBytes int // of dynamic shared memory, per block
}

func (d Dim) extent() (x, y, z uint32, ok bool) {
	ok = d.X > 0 && min(d.Y, d.Z) >= 0 && max(d.X, d.Y, d.Z) <= math.MaxInt32
	return uint32(d.X), uint32(max(d.Y, 1)), uint32(max(d.Z, 1)), ok
}

// Handle returns the CUfunction, which is valid until the module is closed.
func (k *Kernel) Handle() uintptr { return k.handle }

func (k *Kernel) usable(call string) error {
	if k == nil || k.module == nil {
		return refuse(call, "the kernel is nil or zero, want one from Module.Kernel")
	}
	_, err := k.module.use(call, "kernel's module")
	return err
}

// Launch queues the kernel on s, a stream on its device (cuLaunchKernel).
// args must match its parameters in number and size and, where the PTX says,
// in being floats or not.
func (k *Kernel) Launch(s *Stream, config LaunchConfig, args ...Arg) error {
	if err := k.usable("Launch"); err != nil {
		return err
	}
	in, stream, err := s.useOn("Launch", k.module.device)
	if err != nil {
		return err
	}
	gx, gy, gz, gridOK := config.Grid.extent()
	bx, by, bz, blockOK := config.Block.extent()
	if !gridOK || !blockOK || uint(config.SharedBytes) > math.MaxInt32 {
		return refuse("Launch", "%s: the configuration is %+v, want each X from 1, the rest from 0, and all below 2^31", k.name, config)
	}
	if len(args) != len(k.params) {
		return refuse("Launch", "%s was given %d arguments, want %d", k.name, len(args), len(k.params))
	}
	f := k.takeFrame()
	defer k.returnFrame(f)
	for i := range args {
		if err := k.checkArg(in, i, &args[i]); err != nil {
			return err
		}
		f.set(i, &args[i])
	}
	return check(cuda.LaunchKernel(in, k.handle, gx, gy, gz, bx, by, bz, uint32(config.SharedBytes), stream, &f.addrs[0], nil))
}

func (k *Kernel) takeFrame() *frame {
	select {
	case f := <-k.frames:
		return f
	default:
		return newFrame(k.params)
	}
}

func (k *Kernel) returnFrame(f *frame) {
	select {
	case k.frames <- f:
	default:
	}
}

func (k *Kernel) checkArg(in *dl.Context, i int, a *Arg) error {
	switch got, want := a.param, k.params[i]; {
	case got.class == invalid:
		return refuse("Launch", "%s: argument %d is invalid (%s)", k.name, i, string(a.data))
	case got.bytes != want.bytes || got.class != want.class && got.class != untyped && want.class != untyped:
		return refuse("Launch", "%s: argument %d is %v, want %v", k.name, i, got, want)
	}
	return reachable(in, "Launch", "a Pointer argument", uintptr(a.bits), a.hostBytes)
}

// MaxThreadsPerBlock returns the largest block that the kernel can run in (cuFuncGetAttribute).
func (k *Kernel) MaxThreadsPerBlock() (int, error) {
	if err := k.usable("MaxThreadsPerBlock"); err != nil {
		return 0, err
	}
	var n int32
	err := check(cuda.FuncGetAttribute(k.module.in, &n, cuda.FuncAttributeMaxThreadsPerBlock, k.handle))
	return int(n), err
}

// SetMaxSharedBytes lets launches ask for more dynamic shared memory than the
// default 48 KiB (cuFuncSetAttribute).
func (k *Kernel) SetMaxSharedBytes(bytes int) error {
	if err := k.usable("SetMaxSharedBytes"); err != nil {
		return err
	}
	if uint(bytes) > math.MaxInt32 {
		return refuse("SetMaxSharedBytes", "the size is %d, want 0 to 2^31-1", bytes)
	}
	return check(cuda.FuncSetAttribute(k.module.in, k.handle, cuda.FuncAttributeMaxDynamicSharedSizeBytes, int32(bytes)))
}

// BlocksPerMultiprocessor returns how many blocks of that size one multiprocessor
// holds at once (cuOccupancyMaxActiveBlocksPerMultiprocessor). Blocks that wait
// for each other must all be held at once.
func (k *Kernel) BlocksPerMultiprocessor(threads, sharedBytes int) (int, error) {
	if err := k.usable("BlocksPerMultiprocessor"); err != nil {
		return 0, err
	}
	if threads < 1 || threads > math.MaxInt32 || sharedBytes < 0 {
		return 0, refuse("BlocksPerMultiprocessor", "a block has %d threads and %d shared bytes, want at least 1 and 0", threads, sharedBytes)
	}
	var n int32
	err := check(cuda.OccupancyMaxActiveBlocksPerMultiprocessor(k.module.in, &n, k.handle, int32(threads), uint64(sharedBytes)))
	return int(n), err
}
