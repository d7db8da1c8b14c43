package core

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/goccl/goccl/internal/control"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
)

// Why a communicator broke: the Reason of a Broken fact. Seq is the collective
// at which it did, or zero, and Peer is as stated.
const (
	mismatch = iota // Peer is the other end, if Seq is zero; Text adds to who called what
	refused         // Peer refused collective Seq
	lost            // Peer is gone
	stalled         // Peer was waited for, if Seq is zero; Text is a flattened error
	failed          // Peer's engine failed; Text is a flattened error
	aborted         // it spreads as a fact of its own
	closed          // only this rank is told
)

// errBroken ends a wait once the communicator has its cause. Callers never see it.
var errBroken = errors.New("the communicator is broken")

// cause is the first thing that went wrong, on this rank or on another.
type cause struct {
	control.Fact
	origin int   // the rank that found it
	heard  bool  // whether that is another rank
	local  error // the error behind Text, if it arose here

	awaited []int // whom a call here was known to wait for; s.mu guards it

	once sync.Once
	err  error
}

// needsCensus reports whether the error is to say what the ranks had called.
func (c *cause) needsCensus() bool {
	return c.Reason == mismatch || c.Reason == refused || c.Reason == stalled
}

// fail breaks the communicator, unless it is broken, and reports whether that cut calls short.
func (s *state) fail(c *cause) (interrupted bool) {
	s.mu.Lock()
	interrupted = len(s.active) > 0
	if s.cause != nil {
		s.mu.Unlock()
		return interrupted
	}
	if c.Kind = control.Broken; !c.heard {
		c.origin = s.rank
	}
	s.cause = c
	s.broken.Store(true)
	if c.Reason != closed && !c.heard {
		s.team.Announce(c.Fact, s.rank)
	}
	if c.Reason == lost {
		s.team.Announce(control.Fact{Kind: control.Lost, Text: "is gone"}, c.Peer)
	}
	if c.needsCensus() && (c.Seq != 0 || s.rank == c.origin || s.rank == c.Peer) {
		s.team.Announce(s.status(c), s.rank)
	}
	// Under the lock, so that Close cannot free a runner first.
	if c.Reason != closed || interrupted {
		for _, runner := range s.runners() {
			runner.Abort(errBroken)
		}
	}
	s.mu.Unlock()
	s.team.Interrupt()
	return interrupted
}

// status says what this rank has called. It needs s.mu.
func (s *state) status(c *cause) control.Fact {
	last := s.finished
	if s.refusals[1].seq > last.seq {
		last = s.refusals[0]
	}
	f := control.Fact{Kind: control.Status, Seq: max(last.seq, s.refusals[1].seq)}
	var calls, others []string
	for _, r := range s.active {
		if r.seq > f.Seq && calls == nil {
			calls = append(calls, r.describe(func(c *record) bool { return c.name.collective() }))
			if f.Seq = r.seq; r.seq == s.refusals[1].seq+1 && s.refusals[1].seq != 0 {
				calls[0] += ", after " + s.refusals[0].String()
			}
		}
		involved := func(call *record) bool {
			return !call.name.collective() && (c.Reason == stalled || call.peer == c.origin || call.peer == c.Peer)
		}
		if text := r.describe(involved); text != "" && len(others) < maxListed {
			others = append(others, text)
		}
	}
	if c.Seq == 0 || calls == nil {
		calls = append(calls, others...)
	}
	if f.Text = strings.Join(calls, " and "); calls != nil {
		f.Last = 1 // it is in a call
	} else if h := &s.history; h.calls > 0 && last.seq == s.finished.seq {
		f.Text = h.recent[(h.calls-1)%historyLength].String()
	} else {
		f.Text = last.String()
	}
	return f
}

// noteAwaited records for whom the first call to notice the failure was waiting.
func (s *state) noteAwaited(awaited engine.Awaited) {
	ranks := []int{}
	for rank := range s.size {
		if awaited.Awaits(rank) {
			ranks = append(ranks, rank)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause.awaited == nil {
		s.cause.awaited = ranks
	}
}

// blame breaks the communicator with an error that the request's work returned.
func (r *request) blame(err error) {
	s := r.s
	var pair *engine.PairError
	var gone *control.GoneError
	switch {
	case s.broken.Load():
	case errors.Is(err, engine.ErrDisagree):
		_ = r.disagree("")
	case errors.As(err, &pair):
		s.team.Watch(pair.Peer)
		s.fail(&cause{Fact: control.Fact{Reason: mismatch, Peer: pair.Peer}})
	case errors.As(err, &gone):
		if s.hear(); r.Poll(awaiting(gone.Rank)) == nil {
			s.fail(r.lost(gone.Rank, "is gone"))
		}
	default:
		// A library may notice a dead peer, or a cancelled context, before we do.
		wake, stop := s.team.Changes()
		defer stop()
		if r.Poll(anyone{r}) == nil && s.size > 1 {
			select {
			case <-wake:
				s.hear()
			case <-time.After(grace / 3):
			}
		}
		if r.Poll(anyone{r}) == nil {
			s.failWith(fmt.Errorf("%s: %w", r.where(), err))
		}
	}
}

// awaiting is a wait for one rank.
type awaiting int

func (a awaiting) Awaits(rank int) bool { return rank == int(a) }

// anyone is a wait for every rank of a request that has not said goodbye.
type anyone struct{ r *request }

func (a anyone) Awaits(rank int) bool {
	f, gone := a.r.s.team.Departures()[rank]
	return gone && f.Kind == control.Lost && (a.r.seq != 0 || a.r.involves(rank))
}

func (r *request) disagree(text string) error {
	r.s.fail(&cause{Fact: control.Fact{Reason: mismatch, Seq: r.seq, Text: text}})
	return errBroken
}

// failWith breaks the communicator with an error of this rank's.
func (s *state) failWith(err error) {
	s.fail(&cause{Fact: control.Fact{Reason: failed, Peer: s.rank, Text: fault.Flatten(err)}, local: err})
}

// hear acts on what the other ranks have told.
func (s *state) hear() {
	if f, origin, ok := s.team.The(control.Aborted); ok {
		s.abort(Abort{f.Text, int(f.Seq), nil}, origin)
	}
	if f, origin, ok := s.team.The(control.Broken); ok && !s.broken.Load() {
		s.fail(&cause{Fact: f, origin: origin, heard: true})
	}
	s.mu.Lock()
	unwatched := s.hasEnqueued && s.cause == nil
	s.mu.Unlock()
	if unwatched {
		s.guardEnqueued()
	}
}

// guardEnqueued breaks the communicator if a rank has vanished. Nothing waits for
// enqueued work and graph replays, so nothing else would free their streams.
func (s *state) guardEnqueued() {
	for rank, f := range s.team.Departures() {
		if f.Kind != control.Lost && f.Last == 0 {
			continue
		}
		time.AfterFunc(grace, func() {
			if f := s.team.Departures()[rank]; f.Kind == control.Lost || f.Last != 0 {
				s.fail(&cause{Fact: control.Fact{Reason: lost, Peer: rank, Text: fmt.Sprintf("enqueued work: rank %d %s", s.world(rank), f.Text)}})
			}
		})
		return
	}
}

// Abort is a user's reason to end a group, on its way to the groups made from it.
type Abort struct {
	flat  string
	rank  int // in the world
	local error
}

// NewAbort returns the Abort of a world rank.
func NewAbort(rank int, reason error) Abort {
	err := fmt.Errorf("rank %d aborted the group: %w", rank, reason)
	return Abort{fault.Flatten(err), rank, err}
}

// Err returns the error that calls get.
func (a Abort) Err() error {
	err := a.local
	if err == nil {
		err = fault.Restore(a.flat)
	}
	return fmt.Errorf("comm: %w", fault.Blame(a.rank, err))
}

// Abort breaks the communicator on all ranks, and has them call their OnAbort.
func (c *Comm) Abort(a Abort) {
	if c.s != nil {
		c.s.abort(a, c.s.rank)
		c.s.team.Flush()
	}
}

// Spread is Abort for use within an OnAbort, where it must not send.
func (c *Comm) Spread(a Abort) {
	if c.s != nil {
		c.s.abort(a, c.s.rank)
	}
}

func (s *state) abort(a Abort, origin int) {
	s.mu.Lock()
	again := s.aborted
	s.aborted = true
	s.mu.Unlock()
	if again {
		return
	}
	s.team.Announce(control.Fact{Kind: control.Aborted, Seq: uint64(a.rank), Text: a.flat}, origin)
	s.fail(&cause{Fact: control.Fact{Reason: aborted}, heard: true, local: a.Err()})
	if s.onAbort != nil {
		s.onAbort(a)
	}
}

// Err returns why the communicator is broken, or nil.
func (c *Comm) Err() error {
	if c.s == nil || !c.s.broken.Load() {
		return nil
	}
	return c.s.verdict()
}

func (s *state) world(rank int) int { return s.team.Members()[rank] }
