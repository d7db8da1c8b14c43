// Package ucc is the engine for ranks on several machines without GPUs.
package ucc

import (
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
)

// Name is the backend's.
const Name = "ucc"

// Open makes the engine. All ranks of the communicator call it.
func Open(_ engine.Setup, _ int) (engine.Engine, error) {
	return nil, fault.Unsupported("the ucc backend is not built yet")
}
