package group_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
)

func dim(name string, size int) group.Dim { return group.Dim{Name: name, Size: size} }

func TestMeshRefusesBadDimensions(t *testing.T) {
	runOn(t, 4, func(ctx context.Context, world *group.Group) error {
		wantError(t, errorOf(world.Mesh()), comm.ErrArgument, "4")
		wantError(t, errorOf(world.Mesh(dim("a", 3))), comm.ErrArgument, "3", "4")
		wantError(t, errorOf(world.Mesh(dim("a", -2), dim("b", -2))), comm.ErrArgument, "-2")
		wantError(t, errorOf(world.Mesh(dim("a", 2), dim("a", 2))), comm.ErrArgument, `"a"`)
		wantError(t, errorOf(world.Mesh(dim("", 4))), comm.ErrArgument, "name")
		// The product wraps round to 4.
		wantError(t, errorOf(world.Mesh(dim("a", math.MaxInt/2+2), dim("b", 4))), comm.ErrArgument, "multiply")
		mesh, err := world.Mesh(dim("a", 2), dim("b", 2))
		if err != nil {
			return err
		}
		wantError(t, errorOf(mesh.Rank("c")), comm.ErrArgument, `"c"`, `"a"`)
		wantError(t, errorOf(mesh.Group(ctx, "a", "a")), comm.ErrArgument, "once")
		wantError(t, errorOf(mesh.Slice("a", 2)), comm.ErrArgument, "is 2", "0 to 1")
		wantError(t, errorOf(mesh.Slice("a", -1)), comm.ErrArgument, "is -1")
		wantError(t, errorOf(mesh.Slice("c", 0)), comm.ErrArgument, `"c"`)
		return nil
	})
}

func TestMeshOfThreeDimensions(t *testing.T) {
	runOn(t, 12, func(ctx context.Context, world *group.Group) error {
		mesh, err := world.Mesh(dim("a", 2), dim("b", 3), dim("c", 2))
		if err != nil {
			return err
		}
		r := world.Rank()
		a, b, c := r/6, r/2%3, r%2
		middle, err := mesh.Slice("b", 1)
		if err != nil {
			return err
		}
		corner, err := middle.Slice("c", 1)
		if err != nil {
			return err
		}
		for _, test := range []struct {
			mesh   *group.Mesh
			dims   []string
			member bool
			rank   int
			ranks  []int
		}{
			{mesh, nil, true, r, world.Ranks()},
			{mesh, []string{"b"}, true, b, []int{6*a + c, 6*a + 2 + c, 6*a + 4 + c}},
			{mesh, []string{"c", "a"}, true, 2*c + a, []int{2 * b, 2*b + 6, 2*b + 1, 2*b + 7}},
			{middle, nil, b == 1, 2*a + c, []int{2, 3, 8, 9}},
			{corner, []string{"a"}, b == 1 && c == 1, a, []int{3, 9}},
		} {
			g, err := test.mesh.Group(ctx, test.dims...)
			rank, rankErr := test.mesh.Rank(test.dims...)
			if err := cmp.Or(err, rankErr); err != nil {
				return err
			}
			got, want := fmt.Sprint(test.mesh.Member(), rank, g.Rank()), "false -1 -1"
			if test.member {
				got, want = got+fmt.Sprint(g.Ranks()), fmt.Sprint(true, test.rank, test.rank)+fmt.Sprint(test.ranks)
				err = sumsRanks(ctx, g)
			}
			if got != want || err != nil {
				t.Errorf("rank %d by %v: got %s, %v, want %s", r, test.dims, got, err, want)
			}
		}
		return nil
	})
}
