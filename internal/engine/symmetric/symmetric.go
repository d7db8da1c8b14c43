// Package symmetric is one rank's symmetric memory within a communicator: its
// regions, their signals, and the kernels that run collectives on those on a GPU.
// On the host, package shm runs the collectives.
package symmetric

import (
	"context"

	"github.com/goccl/goccl/internal/control"
	"github.com/goccl/goccl/internal/engine"
)

// Comm is what the package needs of the core's communicator.
type Comm interface {
	Backend() string
	Team() *control.Team
	Attend(ctx context.Context, what string, peer int, fn func(engine.Call) error) error
	Accelerator() engine.Runner
	SetAccelerator(engine.Runner)
}

// Runner holds a communicator's regions. It is the communicator's accelerator, and closed with it.
type Runner struct {
	comm Comm
	made uint64 // regions so far; it belongs to the rendezvous in progress
}

// RunnerOf returns c's Runner, which the first rendezvous makes.
func RunnerOf(c Comm, s engine.Setup) *Runner {
	r, ok := c.Accelerator().(*Runner)
	if !ok {
		r = &Runner{comm: c}
		c.SetAccelerator(r)
	}
	return r
}

func (r *Runner) Supports(*engine.Op) bool           { return false }
func (r *Runner) Run(engine.Call, []engine.Op) error { return nil }
func (r *Runner) Abort(error)                        {}
func (r *Runner) Close() error                       { return nil }
