package symmetric

import (
	"github.com/goccl/goccl/internal/control"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/heap"
)

// shared is host memory that all ranks of one machine see.
type shared struct {
	bytes []byte // starts on a page
	// mapped says that the ranks are processes. Goroutines have the memory on the
	// Go heap, where the race detector sees it and no system call is needed.
	mapped bool
}

// share is a collective that returns zeroed memory. An error is on all ranks.
func share(s engine.Setup, bytes int) (shared, error) {
	m := shared{mapped: !s.InProcess() && s.Size() > 1}
	var made control.Parcel
	var err error
	if s.Rank() == 0 {
		made, err = m.create(bytes)
	}
	p, lost := s.Broadcast(0, made)
	if lost != nil {
		made.File.Close()
		return shared{}, lost
	}
	defer p.File.Close()
	switch {
	case len(p.Data) == 0: // rank 0 says why
	case !m.mapped:
		m.bytes, _ = p.Object.([]byte)
	case p.File == nil:
		err = heap.ErrNoFile
	default:
		if m.bytes, err = heap.Map(p.File, bytes); err == nil {
			heap.AskForHugePages(m.bytes)
		}
	}
	if err = s.Agree(err); err != nil {
		m.free()
		return shared{}, err
	}
	return m, nil
}

func (m shared) create(bytes int) (p control.Parcel, err error) {
	if err = heap.Fits(bytes); err != nil {
		return p, err
	}
	if !m.mapped {
		p.Object = heap.Pages(bytes)
	} else if p.File, err = heap.NewFile("region", bytes); err != nil {
		return p, err
	}
	p.Data = []byte{1}
	return p, nil
}

// free ends this rank's use of the memory. The other ranks keep it.
func (m shared) free() {
	if m.mapped && m.bytes != nil {
		heap.Unmap(m.bytes)
	}
}
