package group

import (
	"context"
	"errors"
	"fmt"

	"github.com/goccl/goccl/internal/fault"
)

// Shrink makes a group of the members that have neither died nor closed g, in
// the same order. They must all call it. It works on a broken group, without
// rank 0, and while further ranks die or give up. A rank that dies just as Shrink
// ends may still be listed; the new group's first call then fails, and it can be
// shrunk too.
//
// The new group does not depend on g, which the caller should then close. If
// Shrink fails it closes g, so that the others do not wait for this rank.
func (g *Group) Shrink(ctx context.Context) (*Group, error) {
	if !g.Member() {
		return g.notIn("Shrink", nil)
	}
	ctx, cancel := g.job.bound(orBackground(ctx))
	defer cancel()
	for from := g; ; {
		next, err := from.shrinkOnce(ctx)
		if err == nil {
			return next, nil
		}
		if next != nil {
			// Closing it sooner would tell the others that this rank is no survivor.
			defer next.Close()
		}
		if next == nil || ctx.Err() != nil || !peerWent(err) {
			_ = g.close("gave up on Shrink") // err is what the caller needs to know
			return nil, wrap("Shrink", err)
		}
		from = next
	}
}

// peerWent reports whether another rank died or gave up, given that this one's context is live.
func peerWent(err error) bool {
	return errors.Is(err, fault.ErrPeerLost) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// shrinkOnce counts the survivors and tries to make their group. If only that
// fails, it returns the broken group too.
func (g *Group) shrinkOnce(ctx context.Context) (*Group, error) {
	j := g.job
	id, ranks, err := g.global.Team().Survivors(ctx, digest(g.lineage, "Shrink", nil))
	if err != nil {
		return nil, err
	}
	next := j.newGroup(id, ranks)
	next.lineage = g.lineage
	j.mu.Lock()
	switch {
	case g.closed:
		err = errClosed
	case !next.Member():
		err = fmt.Errorf("the others could not reach this rank, and went on without it: %w", fault.ErrPeerLost)
	default:
		j.groups[next] = true
	}
	j.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return next, next.form(ctx, "Shrink()", g.global, j.openerFor(ranks))
}
