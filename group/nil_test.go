package group_test

import (
	"errors"
	"testing"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
)

func TestNilAndZeroGroupsAreRefused(t *testing.T) {
	ctx := t.Context()
	for _, g := range []*group.Group{nil, {}} {
		g.Abort(nil)
		if err := g.Close(); err != nil || g.Member() || g.Size() != 0 {
			t.Errorf("Close returned %v, with Member %t and Size %d", err, g.Member(), g.Size())
		}
		for i, err := range []error{
			g.Global().Barrier(ctx), errorOf(g.IntraNode(ctx)), errorOf(g.InterNode(ctx)), errorOf(g.New(ctx, []int{0})),
			errorOf(g.Split(ctx, 0, 0)), errorOf(g.Shrink(ctx)), errorOf(g.Mesh(group.Dim{Name: "x", Size: 1})),
		} {
			if !errors.Is(err, comm.ErrArgument) {
				t.Errorf("call %d returned %v, want ErrArgument", i, err)
			}
		}
	}
	for _, m := range []*group.Mesh{nil, {}} {
		for i, err := range []error{errorOf(m.Rank()), errorOf(m.Group(ctx)), errorOf(m.Slice("x", 0))} {
			if !errors.Is(err, comm.ErrArgument) || m.Member() {
				t.Errorf("call %d on a mesh returned %v, want ErrArgument", i, err)
			}
		}
	}
}
