package core

import (
	"cmp"
	"errors"

	"github.com/goccl/goccl/internal/engine"
)

// run does a request's work, and returns when it is complete.
func (r *request) run() error {
	if r.ctx.Err() != nil {
		return r.Poll(nil)
	}
	if r.s.onGPU() {
		return r.runOnGPU()
	}
	if len(r.events.after) > 0 {
		if err := r.waitForEvents(); err != nil {
			return err
		}
	}
	switch {
	case len(r.transfers) == 0:
		return r.runCollectives()
	case r.seq == 0:
		if err := r.runCollectives(); err != nil {
			return err
		}
		return r.runTransfers()
	}
	// A peer may make these calls one by one, in either order.
	transfers := r.aside(r.runTransfers)
	err := r.runCollectives()
	if err != nil {
		r.blame(err)
	} else {
		r.turn.Done()
		r.collected.Store(true)
		defer r.collected.Store(false)
	}
	return cmp.Or(err, <-transfers)
}

// aside runs part of the request on another goroutine. Its failure stops the rest.
func (r *request) aside(part func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		err := part()
		if err != nil {
			r.blame(err)
		}
		done <- err
	}()
	return done
}

// runCollectives runs all but the transfers to other ranks, on the host.
func (r *request) runCollectives() error {
	if r.seq == 0 {
		return r.program.lower(nil)
	}
	if err := r.await(&r.turn); err != nil {
		return err
	}
	if r.goesAlone() {
		if r.program.copyLocal(); r.program.err != nil {
			return r.program.finish()
		}
		r.ops[0].Mark = r.mark
		return r.afterAlone(r.s.engine.Run(r, r.ops))
	}
	if err := r.agree(); err != nil {
		return err
	}
	return r.program.lower(nil)
}

// goesAlone reports whether the request's one collective takes its mark with it,
// which saves the ranks a wait. Ranks with equal marks must answer alike, unless
// one of them stages; so it may not depend on the request's transfers.
func (r *request) goesAlone() bool {
	return r.s.traits.Checks && r.s.size > 1 && len(r.ops) == 1 && len(r.bundles) == 0 &&
		r.mark.Flags == 0 && r.ops[0].Kind != engine.AllToAllV && !r.ops[0].Accelerated
}

// afterAlone takes the result of a lone op, and stages it after all if another rank does.
func (r *request) afterAlone(err error) error {
	if err == nil || !errors.Is(err, engine.ErrStaged) {
		return err
	}
	r.ops[0].Mark, r.mark.Flags, r.agreed = engine.Mark{}, engine.Staged, true
	return r.program.lower(nil)
}

// runOnGPU compares marks on the host, and then runs the request as one program.
func (r *request) runOnGPU() error {
	if r.seq != 0 {
		if err := r.await(&r.turn); err != nil {
			return err
		}
		if err := r.agree(); err != nil {
			return err
		}
	}
	if len(r.transfers) == 0 || !r.s.checking {
		return r.launch()
	}
	if len(r.calls) == 1 {
		return r.transferAlone()
	}
	// The peers may need one of these transfers done before they call the next,
	// so the data must not wait for all the marks.
	marks := r.aside(r.compareTransfers)
	err := r.launch()
	if err != nil {
		r.blame(err)
	}
	return cmp.Or(err, <-marks)
}

// launch waits for the GPU's turn and runs everything there.
func (r *request) launch() error {
	if err := r.takeGPU(); err != nil {
		return err
	}
	return r.program.lower(r.transfers)
}
