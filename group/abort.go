package group

import (
	"errors"

	"github.com/goccl/goccl/internal/core"
)

// Abort breaks the group and the groups made from it, except by Shrink, on all
// their ranks. Their calls return an error that wraps cause and names this rank.
// The groups must still be closed.
func (g *Group) Abort(cause error) {
	if !g.Member() {
		return
	}
	if cause == nil {
		cause = errors.New("no cause was given")
	}
	a := core.NewAbort(g.job.node.Rank(), cause)
	for _, c := range g.markAborted(a) {
		c.Abort(a)
	}
}

// spreadAbort passes on an abort that one of the group's communicators has heard of.
func (g *Group) spreadAbort(a core.Abort) {
	for _, c := range g.markAborted(a) {
		c.Spread(a)
	}
}

// markAborted marks the group and its descendants, and returns their communicators.
func (g *Group) markAborted(a core.Abort) (comms []*core.Comm) {
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	for other := range g.job.groups {
		ancestor := other
		for ancestor != nil && ancestor != g {
			ancestor = ancestor.parent
		}
		if ancestor == g && other.aborted == nil {
			other.aborted = &a
			comms = append(comms, other.comms...)
		}
	}
	return comms
}
