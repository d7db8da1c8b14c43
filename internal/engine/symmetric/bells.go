package symmetric

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/internal/heap"
)

const (
	spins      = 256
	lingerTime = 200 * time.Microsecond
)

// bells wake the ranks that wait on a host region. A sleeper listens, checks what
// it waits for, and then sleeps; whoever changes that rings afterwards. Ringing
// costs one load while nobody listens.
type bells struct {
	words []bellWords // processes sleep on these
	gates []gate      // goroutines on these, to hold no thread
}

// bellWords counts rings in steps of two. Its lowest bit says that someone listens.
type bellWords struct {
	state atomic.Uint32
	_     [heap.Line - 4]byte
}

// gate is a channel that the next ring closes, if someone listens.
type gate = atomic.Pointer[chan struct{}]

// ticket tells sleep whether the bell has rung since listen.
type ticket struct {
	state uint32
	rung  chan struct{}
}

// linger stays awake while the peer is probably about to come, and reports whether it did.
func (b *bells) linger(over func() bool) bool {
	for range spins {
		if over() {
			return true
		}
	}
	for start := time.Now(); time.Since(start) < lingerTime; {
		if runtime.Gosched(); b.gates == nil {
			yieldThread()
		}
		if over() {
			return true
		}
	}
	return false
}

func (b *bells) listen(bell int) ticket {
	if b.gates == nil {
		return ticket{state: b.words[bell].state.Or(1) | 1}
	}
	for {
		if rung := b.gates[bell].Load(); rung != nil {
			return ticket{rung: *rung}
		}
		b.gates[bell].CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (b *bells) sleep(bell int, t ticket, nap time.Duration) {
	if b.gates == nil {
		sleepWhile(&b.words[bell].state, t.state, nap)
		return
	}
	select {
	case <-t.rung:
	case <-time.After(nap):
	}
}

func (b *bells) ring(bell int) {
	if b.gates == nil {
		state := &b.words[bell].state
		if n := state.Load(); n&1 != 0 && state.CompareAndSwap(n, n+1) {
			wakeAll(state)
		}
	} else if rung := b.gates[bell].Load(); rung != nil && b.gates[bell].CompareAndSwap(rung, nil) {
		close(*rung)
	}
}
