package cudart

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
)

// Version is a CUDA version as the driver counts it: 12040 is 12.4.
type Version int

// String returns the version as "12.4".
func (v Version) String() string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// LibraryPath returns the file that the driver was loaded from. It needs no GPU.
func LibraryPath() (string, error) {
	path, err := cuda.Library.Load()
	if err != nil {
		return "", fmt.Errorf("cudart: %w", err)
	}
	return path, nil
}

// LibraryVersion returns the newest CUDA that the driver supports
// (cuDriverGetVersion). It needs no GPU.
func LibraryVersion() (Version, error) {
	var v int32
	err := check(cuda.DriverGetVersion(&v))
	return Version(v), err
}

// deviceCount is set once the driver has started.
var deviceCount atomic.Int32

// DeviceCount returns the number of visible GPUs (cuDeviceGetCount). With no
// driver or no GPU it returns 0 and an errors.ErrUnsupported that says which.
func DeviceCount() (int, error) {
	n := deviceCount.Load()
	if n > 0 {
		return int(n), nil
	}
	if err := check(cuda.Init(0)); err != nil {
		return 0, err
	}
	if err := check(cuda.DeviceGetCount(&n)); err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, failed("DeviceCount", ErrNoDevice)
	}
	n = min(n, int32(len(cuda.Primary)))
	deviceCount.Store(n)
	return int(n), nil
}

// retaining has a lock for each device, as starting a context takes a long time.
var retaining [len(cuda.Primary)]sync.Mutex

// primary returns a device's primary context. It is kept for the life of the
// process: releasing the last reference would reset the device under other libraries.
func primary(device int) (*dl.Context, error) {
	if uint(device) < uint(len(cuda.Primary)) {
		if c := cuda.Primary[device].Load(); c != nil {
			return c, nil
		}
	}
	return retain(device)
}

func retain(device int) (*dl.Context, error) {
	id, err := Device(device).id()
	if err != nil {
		return nil, err
	}
	retaining[device].Lock()
	defer retaining[device].Unlock()
	if c := cuda.Primary[device].Load(); c != nil {
		return c, nil
	}
	for _, s := range []*dl.Symbol{cuda.SymCtxGetCurrent, cuda.SymCtxSetCurrent} {
		if !s.Present() {
			return nil, failure(s.Missing())
		}
	}
	var handle uintptr
	if err := check(cuda.DevicePrimaryCtxRetain(&handle, id)); err != nil {
		return nil, err
	}
	c := dl.New[dl.Context]()
	*c = dl.Context{
		Get: cuda.SymCtxGetCurrent.Found(), Set: cuda.SymCtxSetCurrent.Found(), Handle: handle,
		Exchange: cuda.SymThreadExchangeStreamCaptureMode.Found(),
	}
	cuda.Primary[device].Store(c)
	return c, nil
}
