// Package cuda is the CUDA driver API as C has it. Package cudart is its public face.
package cuda

import (
	"sync/atomic"

	"github.com/goccl/goccl/internal/bind/dl"
)

// Library is the driver.
var Library = dl.NewLibrary(dl.Source{
	Product: "a driver for CUDA",
	Soname:  "libcuda.so.1",
	Env:     "GOCCL_CUDA_LIBRARY",
	Remedy:  "install the NVIDIA driver (in a container, pass the GPUs through)",
	Marker:  "cuInit",
}, symbols[:])

// Primary holds the primary context of each device that cudart has retained.
var Primary [256]atomic.Pointer[dl.Context]

// Closed is the handle of a stream or another object that has been closed.
const Closed = ^uintptr(0)
