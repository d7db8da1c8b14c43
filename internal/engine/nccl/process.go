package nccl

import (
	"crypto/rand"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/cudart"
)

// traffic keeps the frees of a process's engines apart from their kernels.
//
// A free waits for the kernels of every GPU that maps the memory, and the driver
// may hold launches back meanwhile. If one rank's kernel is spinning for another
// rank of the process, that is a deadlock. So frees wait until no call is running,
// and calls until the frees are over. Neither waits for ever: there may be
// kernels that we know nothing of.
type traffic struct {
	id      string       // tells this process from every other
	running atomic.Int32 // Runs

	mu        sync.Mutex
	tails     map[*cudart.Event]bool      // of enqueued work
	closing   map[chan struct{}]time.Time // until when each engine's end is waited for
	freeing   int
	holdUntil time.Time
}

var process = traffic{id: rand.Text(), tails: map[*cudart.Event]bool{}, closing: map[chan struct{}]time.Time{}}

const (
	holdFor     = time.Second            // the longest that a free holds calls back
	quietWithin = 10 * time.Second       // the longest that calls hold a free back
	busyAfter   = 250 * time.Millisecond // when Close stops waiting for that
)

// enter counts a Run, unless it had better wait.
func (t *traffic) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.freeing > 0 && t.running.Load() == 0 && time.Now().Before(t.holdUntil) {
		return false
	}
	t.running.Add(1)
	return true
}

func (t *traffic) leave() { t.running.Add(-1) }

func (t *traffic) watch(tail *cudart.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tails[tail] = true
}

func (t *traffic) unwatch(tail *cudart.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.tails, tail)
}

// busy reports whether a kernel of ours may be running. It needs t.mu.
func (t *traffic) busy() bool {
	if t.running.Load() > 0 {
		return true
	}
	for tail := range t.tails {
		if done, err := tail.Query(); !done && err == nil {
			return true
		}
	}
	return false
}

// whenQuiet calls free at the next moment without kernels.
func (t *traffic) whenQuiet(free func()) {
	t.mu.Lock()
	for start := time.Now(); t.busy() && time.Since(start) < quietWithin; t.mu.Lock() {
		t.mu.Unlock()
		time.Sleep(min(time.Millisecond+time.Since(start)/16, pollEvery))
	}
	t.freeing++
	t.holdUntil = time.Now().Add(holdFor)
	t.mu.Unlock()

	free()

	t.mu.Lock()
	t.freeing--
	t.mu.Unlock()
}

// announce notes an engine that is closing, by the channel that says when it is freed.
func (t *traffic) announce(freed chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closing[freed] = time.Now().Add(closeWithin)
}

func (t *traffic) retire(freed chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.closing, freed)
}

// awaitClosing waits for every engine that is closing now, so that the last Close
// of a process leaves nothing behind. It leaves them be if calls keep running,
// which may be waiting for the caller.
func (t *traffic) awaitClosing() {
	t.mu.Lock()
	closing := maps.Clone(t.closing)
	t.mu.Unlock()
	quiet := time.Now()
	for freed, deadline := range closing {
		for time.Now().Before(deadline) && !closedWithin(freed, pollEvery) {
			t.mu.Lock()
			busy := t.busy()
			t.mu.Unlock()
			if !busy {
				quiet = time.Now()
			} else if time.Since(quiet) > busyAfter {
				return
			}
		}
	}
}
