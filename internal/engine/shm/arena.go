package shm

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/goccl/goccl/internal/bell"
	"github.com/goccl/goccl/internal/control"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/heap"
)

// arena is the memory that a communicator's ranks share:
//
//	the step bell, the abandoned word, a bell for each rank   a line each
//	two slots for each rank
//	a ring for each ordered pair
//
// Between processes it is one anonymous file, of which only the touched pages
// take room. Goroutines have it on the Go heap instead, where the race detector
// sees it and no system call is needed, and make each ring on first use.
type arena struct {
	ranks                int
	slotBytes, ringBytes int
	memory               []byte

	stepBell  *bell.Bell
	abandoned *atomic.Uint64
	bells     []*bell.Bell // each rank's, for transfers

	inProcess bool
	mu        sync.RWMutex
	heapRings map[[2]int][]byte
}

const (
	cacheLine  = 64
	pieceBytes = 32 << 10
	// slotPadding holds a slot's header, and keeps the headers of all ranks out of one cache set.
	slotPadding = 3 * heap.Line
	// A rank's rings together take no more than this, and its slots as much again.
	ringBudget = 2 << 20
)

func newArena(ranks int) *arena {
	// A rank's two slots should outgrow a core's own cache but fit the shared one,
	// and hold a worthwhile piece for every rank.
	slot := min(max(ranks*pieceBytes, 512<<10), 1<<20, (128<<20)/ranks)
	ring := 256 << 10
	for ring > 256 && ring*ranks > ringBudget {
		ring /= 2
	}
	return &arena{ranks: ranks, slotBytes: max(slot/heap.Line*heap.Line, ranks*heap.Line), ringBytes: ring}
}

func (a *arena) slotAt(rank, parity int) int {
	return (2+a.ranks)*heap.Line + (2*rank+parity)*(slotPadding+a.slotBytes)
}

func (a *arena) ringAt(from, to int) int {
	return a.slotAt(a.ranks, 0) + (from*a.ranks+to)*(ringHeaderBytes+a.ringBytes)
}

// shareArena makes the arena on rank 0, and hands it to the others.
func shareArena(s engine.Setup) (*arena, error) {
	a := newArena(s.Size())
	if s.InProcess() || s.Size() == 1 {
		if s.Rank() == 0 {
			a.inProcess, a.heapRings = true, map[[2]int][]byte{}
			a.attach(heap.Aligned(a.ringAt(0, 0)))
		}
		p, err := s.Broadcast(0, control.Parcel{Object: a})
		if err != nil {
			return nil, err
		}
		return p.Object.(*arena), nil
	}

	bytes := a.ringAt(a.ranks, 0)
	var p control.Parcel
	var err error
	if s.Rank() == 0 {
		if p.File, err = heap.NewFile(Name, bytes); err != nil {
			return nil, err
		}
		defer p.File.Close()
	}
	if p, err = s.Broadcast(0, p); err != nil {
		return nil, err
	}
	defer p.File.Close()
	memory, err := heap.Map(p.File, bytes)
	if err != nil {
		return nil, err
	}
	a.attach(memory)
	return a, nil
}

func (a *arena) attach(memory []byte) {
	a.memory = memory
	line := func(i int) unsafe.Pointer { return unsafe.Pointer(&memory[i*heap.Line]) }
	a.stepBell, a.abandoned = bell.New(line(0), a.inProcess), (*atomic.Uint64)(line(1))
	for rank := range a.ranks {
		a.bells = append(a.bells, bell.New(line(2+rank), a.inProcess))
	}
}

func (a *arena) unmap() {
	if !a.inProcess {
		heap.Unmap(a.memory)
	}
}

// ringMemory returns the header and the data of the ring from one rank to another.
func (a *arena) ringMemory(from, to int) []byte {
	size := ringHeaderBytes + a.ringBytes
	if !a.inProcess {
		return a.memory[a.ringAt(from, to):][:size]
	}
	pair := [2]int{from, to}
	a.mu.RLock()
	memory := a.heapRings[pair]
	a.mu.RUnlock()
	if memory == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		if memory = a.heapRings[pair]; memory == nil {
			memory = heap.Aligned(size)
			a.heapRings[pair] = memory
		}
	}
	return memory
}
