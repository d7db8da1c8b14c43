package heap

import (
	"sync"
	"time"
)

// Freeing GPU memory waits for the kernels that are running, and the driver may
// hold launches back meanwhile. If a kernel spins for another rank of the process,
// which is the one that frees or is held back, neither ever ends. So frees run on
// a goroutine of their own, and begin only while no such kernel is known of.
var frees struct {
	sync.Mutex
	kernels int
	queue   []func()
	done    chan struct{} // not nil while the goroutine runs
	since   time.Time     // when its present free began
}

// A free may still wait for kernels that are not ours, so nobody waits long for it.
const (
	holdBack     = 100 * time.Millisecond
	settleWithin = time.Second
)

// Enter comes before the launch of a kernel that may wait for a peer, and Leave after its end.
func Enter() {
	frees.Lock()
	frees.kernels++
	frees.Unlock()
	awaitFrees(holdBack)
}

// Leave undoes one Enter.
func Leave() {
	frees.Lock()
	defer frees.Unlock()
	frees.kernels--
	startFreeing()
}

// Later has free called, in order with the others, when it is safe. It never waits.
func Later(free func()) {
	frees.Lock()
	defer frees.Unlock()
	frees.queue = append(frees.queue, free)
	startFreeing()
}

// Settle waits for the frees that can be done now.
func Settle() { awaitFrees(settleWithin) }

// awaitFrees returns when the goroutine has ended, or has spent longer than patience on one free.
func awaitFrees(patience time.Duration) {
	for {
		frees.Lock()
		done, left := frees.done, patience-time.Since(frees.since)
		frees.Unlock()
		if done == nil || left <= 0 {
			return
		}
		select {
		case <-done:
			return
		case <-time.After(left):
		}
	}
}

func mayFree() bool { return frees.kernels == 0 && len(frees.queue) > 0 }

func startFreeing() {
	if frees.done != nil || !mayFree() {
		return
	}
	frees.done, frees.since = make(chan struct{}), time.Now()
	go func() {
		frees.Lock()
		defer frees.Unlock()
		for mayFree() {
			free := frees.queue[0]
			frees.queue[0], frees.queue, frees.since = nil, frees.queue[1:], time.Now()
			frees.Unlock()
			free()
			frees.Lock()
		}
		close(frees.done)
		frees.done = nil
	}()
}
