package symmetric

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
)

// OnGPU is a collective that makes a region on GPUs.
func (r *Runner) OnGPU(s engine.Setup, _ int, _ buffer.DType, _ int) (*Region, error) {
	return nil, s.Settle(fault.Unsupported("regions on GPUs are not built yet"))
}
