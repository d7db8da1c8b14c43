package shm

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/goccl/goccl/internal/bell"
	"github.com/goccl/goccl/internal/engine"
)

// A wait spins while the peer is probably running, then yields while it is
// probably about to run, and then sleeps. Spinning alone takes milliseconds a
// step with more ranks than cores, and sleeping alone ten microseconds.
const (
	maxSpins = 400
	// A yield that takes longer than crowdedYield ran something else on this core.
	crowdedYield = 3 * time.Microsecond
	// One that takes longer than lostYield gave a whole time slice away, most
	// likely to a program that does not yield back. Sleepers fare better there.
	lostYield    = 1500 * time.Microsecond
	yieldPenalty = 100 // waits that then go without yielding
	yieldTime    = 500 * time.Microsecond

	firstNap, longestNap = time.Millisecond, 50 * time.Millisecond
)

// condition is what a wait is for.
type condition interface {
	met() bool
	engine.Awaited
}

// waiter is one goroutine's way of waiting, adapted to what its last waits found.
type waiter struct {
	e       *Engine
	spins   int
	penalty int
	sleeper bell.Sleeper
}

func (w *waiter) init(e *Engine) {
	w.e = e
	if !e.inProcess || e.size <= runtime.GOMAXPROCS(0) {
		w.spins = maxSpins
	}
	if e.inProcess {
		w.sleeper = bell.NewSleeper()
	}
}

// spinOn reports whether a word has a value, or takes it very soon. It keeps n bytes at next fetched.
func (w *waiter) spinOn(word *atomic.Uint32, want uint32, next unsafe.Pointer, n int) bool {
	for spins := w.spins; ; spins-- {
		fetch(next, n)
		if word.Load() == want {
			return true
		}
		if spins == 0 {
			return false
		}
		relax()
	}
}

// spin reports whether a condition is met very soon.
func (w *waiter) spin(c condition) bool {
	for range w.spins / 8 {
		relax()
		if c.met() {
			return true
		}
	}
	return false
}

// wait returns once c is met, or with the call's error. Whoever makes c true must then ring b.
func (w *waiter) wait(call engine.Call, c condition, b *bell.Bell) error {
	if call.Linger(); w.yield(c) {
		return nil
	}
	for nap := firstNap; ; nap = min(2*nap, longestNap) {
		rings := b.Listen()
		if c.met() {
			return nil
		}
		if nap > firstNap || w.e.aborted.Load() {
			if err := call.Poll(c); err != nil {
				return err
			}
		}
		b.Sleep(&w.sleeper, rings, nap)
		if c.met() {
			return nil
		}
	}
}

var epoch = time.Now()

// yield lets others run for a short while, and reports whether c was met.
func (w *waiter) yield(c condition) bool {
	if w.penalty > 0 {
		w.penalty--
		return false
	}
	start := time.Since(epoch)
	for last := start; last-start < yieldTime; {
		if w.e.inProcess {
			runtime.Gosched()
		} else {
			bell.YieldCore()
		}
		now := time.Since(epoch)
		switch took := now - last; {
		case w.e.inProcess:
		case took > lostYield:
			w.spins, w.penalty = 0, yieldPenalty
		case took > crowdedYield:
			w.spins = 0
		default:
			w.spins = maxSpins
		}
		if c.met() {
			return true
		}
		last = now
	}
	return false
}
