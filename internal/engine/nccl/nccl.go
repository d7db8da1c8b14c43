// Package nccl is the engine for ranks that each have a GPU.
package nccl

import (
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
)

// Name is the backend's.
const Name = "nccl"

// Open makes the engine on a GPU. All ranks of the communicator call it.
func Open(_ engine.Setup, _, _ int) (engine.Engine, error) {
	return nil, fault.Unsupported("the nccl backend is not built yet")
}
