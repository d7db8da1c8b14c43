package ucc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	raw "github.com/goccl/goccl/internal/bind/ucc"
	"github.com/goccl/goccl/internal/engine"
)

// pace is how a wait goes: it spins for about a round trip, and then naps for
// a share of the time for which it has seen no traffic.
type pace struct {
	spin, shortestNap, share time.Duration
}

var (
	// Traffic ends a nap on the sockets, so its length hardly matters.
	onSockets = pace{50 * time.Microsecond, time.Millisecond, 2}
	blind     = pace{500 * time.Microsecond, 20 * time.Microsecond, 16}
)

const (
	longestNap = 45 * time.Millisecond
	pollEvery  = 5 * time.Millisecond

	// silentAfter is how long a transfer sees no traffic before its peer's
	// goodbye counts as a failure. Until then data may be behind it.
	silentAfter = 500 * time.Millisecond
	// diagnosis is how long the core gets to find the rank behind a failure of UCC's.
	diagnosis = time.Second
)

var errAborted = errors.New("the communicator is broken")

// task is a posted request.
type task struct {
	request uintptr
	peer    int // of a transfer, or -1
	ended   atomic.Bool
	err     error         // set before ended
	wake    chan struct{} // for a waiter that is not on the sockets
}

var tasks = sync.Pool{New: func() any { return &task{wake: make(chan struct{}, 1)} }}

// Awaits is for transfers only.
func (t *task) Awaits(rank int) bool { return rank == t.peer }

// arguments leaves room for fields that later releases add, since UCC copies them all.
type arguments struct {
	raw.CollArgs
	_ [128]byte
}

// post starts a request. A failure shows when it is waited for.
func (e *Engine) post(args *arguments, peer int) *task {
	t := tasks.Get().(*task)
	t.peer, t.err = peer, nil
	t.ended.Store(false)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pending = append(e.pending, t)
	if e.failure == nil {
		e.failure = distrust(func() error {
			if err := check(raw.CollectiveInit(&args.CollArgs, &t.request, e.team.handle)); err != nil {
				return err
			}
			return check(raw.CollectivePost(t.request))
		})
	}
	e.reap(t)
	return t
}

// progress lets UCC work, on behalf of own if that is not nil.
func (e *Engine) progress(own *task) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure == nil {
		e.failure = distrust(func() error { return check(raw.ContextProgress(e.team.context)) })
	}
	e.reap(own)
}

// reap ends the tasks that are complete. After a failure it ends them all, and
// leaves their requests alone, as no status can be believed. It needs e.mu.
func (e *Engine) reap(own *task) {
	e.pending = slices.DeleteFunc(e.pending, func(t *task) bool {
		if e.failure == nil {
			switch status := raw.Test(t.request); {
			case status > raw.OK:
				return false
			case status == raw.OK:
				e.failure = check(raw.CollectiveFinalize(t.request))
			default:
				e.failure = fmt.Errorf("UCC: %s", statusText(status))
			}
		}
		e.end(t, own)
		return true
	})
	if e.failure != nil {
		for _, t := range e.pending {
			e.end(t, own)
		}
		e.pending = nil
	}
}

func (e *Engine) end(t, own *task) {
	t.err = e.failure
	t.ended.Store(true)
	if t == own {
		return
	}
	if e.sleeper.Load() == t {
		e.team.sockets.ring()
	}
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// wait returns when a task has ended, or the call must give up.
func (e *Engine) wait(call engine.Call, t *task) error {
	if !t.ended.Load() {
		if err := e.drive(call, t); err != nil {
			return err
		}
	}
	if t.err == nil {
		tasks.Put(t)
		return nil
	}
	// A connection usually fails because its rank has, which the core is about to hear.
	for deadline := time.Now().Add(diagnosis); time.Now().Before(deadline); time.Sleep(pollEvery) {
		if err := call.Poll(nil); err != nil {
			return err
		}
	}
	return e.team.network.blame(t.err)
}

func (e *Engine) drive(call engine.Call, t *task) error {
	pace := blind
	if e.team.sealed() {
		pace = onSockets
	}
	w := waiter{Engine: e, task: t}
	defer w.release()
	start := time.Now()
	var polled, traffic time.Duration // when each last happened
	for mayNap := false; ; {
		if e.progress(t); t.ended.Load() {
			return nil
		}
		waited := time.Since(start)
		if aborted := e.aborted.Load(); aborted || waited-polled > pollEvery {
			var awaited engine.Awaited
			if t.peer >= 0 && waited-traffic > silentAfter {
				awaited = t
			}
			if err := call.Poll(awaited); err != nil || aborted {
				return cmp.Or(err, errAborted)
			}
			polled = waited
		}
		if waited-traffic < pace.spin {
			continue
		}
		// UCC may have read a message and not yet acted on it, so only progress
		// that began with nothing to read is followed by a nap.
		var nap time.Duration
		if mayNap {
			nap = min(max((waited-traffic)/pace.share, pace.shortestNap), longestNap)
		}
		if mayNap = !w.sleep(nap); !mayNap {
			traffic = time.Since(start)
		}
	}
}

// waiter is a goroutine that has given up spinning. The first one sleeps on the
// sockets and makes progress for all, so that a message wakes one thread.
type waiter struct {
	*Engine
	task     *task
	watching bool
}

// sleep reports whether it ended because there is traffic.
func (w *waiter) sleep(nap time.Duration) bool {
	if !w.watching && !w.takeWatch() {
		return false
	}
	w.sleeper.Store(w.task)
	defer w.sleeper.Store(nil)
	return !w.task.ended.Load() && w.team.sockets.sleep(nap, true)
}

func (w *waiter) takeWatch() bool {
	select {
	case w.watch <- struct{}{}:
		w.watching = true
		return true
	default:
	}
	select {
	case w.watch <- struct{}{}:
		w.watching = true
	case <-w.task.wake:
	case <-w.stopped:
	case <-time.After(longestNap):
	}
	return false
}

func (w *waiter) release() {
	if w.watching {
		<-w.watch
	}
}

// tend makes progress between calls. UCX may still hold the end of a message
// that counts as sent, and a peer that closes waits for an answer.
func (e *Engine) tend() {
	const busyPause, idlePause = 20 * time.Millisecond, 100 * time.Millisecond
	timer := time.NewTimer(busyPause)
	defer timer.Stop()
	for seen := uint64(0); ; {
		select {
		case <-e.stopped:
			return
		case <-timer.C:
		}
		switch calls := e.calls.Load(); {
		case e.running.Load() > 0:
			timer.Reset(idlePause)
		case calls != seen:
			seen = calls
			timer.Reset(busyPause)
		default:
			e.team.sockets.sleep(idlePause, false)
			e.progress(nil)
			timer.Reset(time.Millisecond)
		}
	}
}
