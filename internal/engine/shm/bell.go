package shm

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// bell wakes sleepers. A sleeper calls listen, checks its condition, and only
// then sleeps; a waker changes the condition, and only then looks at awaited.
// Go's atomics are sequentially consistent, so one of them sees the other.
type bell struct {
	*bellWords
	room *room // for goroutine ranks; processes sleep on a futex
}

// bellWords is the part of a bell in the arena.
type bellWords struct {
	rings   atomic.Uint32
	awaited atomic.Uint32
}

type room struct {
	mu       sync.Mutex
	sleepers []chan struct{}
}

// sleeper is what a goroutine parks on.
type sleeper struct {
	wake  chan struct{}
	timer *time.Timer
}

func newSleeper() sleeper {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return sleeper{make(chan struct{}, 1), timer}
}

func newBell(words unsafe.Pointer, inProcess bool) *bell {
	b := &bell{bellWords: (*bellWords)(words)}
	if inProcess {
		b.room = &room{}
	}
	return b
}

// listen asks for the next ring, and returns the count to pass to sleep.
func (b *bell) listen() uint32 {
	rings := b.rings.Load()
	b.awaited.Store(1)
	return rings
}

func (b *bell) ringIfAwaited() {
	if b.awaited.Load() != 0 && b.awaited.Swap(0) != 0 {
		b.ring()
	}
}

func (b *bell) ring() {
	b.rings.Add(1)
	if b.room == nil {
		futexWake(&b.rings)
		return
	}
	b.room.mu.Lock()
	defer b.room.mu.Unlock()
	for _, wake := range b.room.sleepers {
		wake <- struct{}{} // it has room: a sleeper empties it before it comes back
	}
	b.room.sleepers = b.room.sleepers[:0]
}

// sleep returns when the bell has rung since listen, or after d.
func (b *bell) sleep(s *sleeper, rings uint32, d time.Duration) {
	if b.room == nil {
		futexWait(&b.rings, rings, d)
		return
	}
	r := b.room
	r.mu.Lock()
	if b.rings.Load() != rings {
		r.mu.Unlock()
		return
	}
	r.sleepers = append(r.sleepers, s.wake)
	r.mu.Unlock()

	s.timer.Reset(d)
	select {
	case <-s.wake:
		s.timer.Stop()
	case <-s.timer.C:
		r.mu.Lock()
		defer r.mu.Unlock()
		if i := slices.Index(r.sleepers, s.wake); i >= 0 {
			r.sleepers = slices.Delete(r.sleepers, i, i+1)
		} else {
			<-s.wake
		}
	}
}
