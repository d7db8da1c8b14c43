package backend

import (
	"errors"

	"github.com/goccl/goccl/internal/engine"
	ncclengine "github.com/goccl/goccl/internal/engine/nccl"
	"github.com/goccl/goccl/internal/engine/shm"
	"github.com/goccl/goccl/internal/engine/ucc"
)

// Backend is one rank's part in the choice.
type Backend struct {
	Name        string
	Device      int // for nccl
	BucketBytes int
}

// WithinNode returns the backend for a sub-group that has only one node.
func (b Backend) WithinNode() Backend {
	if b.Name == ucc.Name {
		b.Name = shm.Name
	}
	return b
}

// Open makes a communicator's engine and, where one can and must be, the board
// on which its ranks compare their calls.
func (b Backend) Open(s engine.Setup) (data engine.Engine, board engine.Runner, err error) {
	if engine.OneMachine(s) {
		local, err := shm.Open(s, b.BucketBytes)
		if err != nil {
			return nil, nil, err
		}
		if b.Name == shm.Name {
			return local, nil, nil
		}
		board = local
	}
	if b.Name == ncclengine.Name {
		data, err = ncclengine.Open(s, b.Device, b.BucketBytes)
	} else {
		data, err = ucc.Open(s, b.BucketBytes)
	}
	if err != nil && board != nil {
		return nil, nil, errors.Join(err, board.Close())
	}
	return data, board, err
}
