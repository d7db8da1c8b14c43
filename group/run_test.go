package group_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
)

func TestRunJoinsEveryRanksError(t *testing.T) {
	returned, thrown := errors.New("no data"), errors.New("bad shape")
	finished := false
	err := group.Run(t.Context(), 4, nil, func(_ context.Context, world *group.Group) error {
		switch world.Rank() {
		case 1:
			return returned
		case 2:
			panic(thrown)
		case 3:
			runtime.Goexit()
		}
		finished = true
		return nil
	})
	wantError(t, err, returned, "rank 1", "rank 2", "rank 3", "run_test.go")
	wantError(t, err, thrown)
	if first := new(comm.RankError); !errors.As(err, &first) || first.Rank != 1 || !finished {
		t.Errorf("the first error is %v and rank 0 finished %t, want rank 1's and true", first, finished)
	}
}

func TestRunClosesWhatRanksLeaveOpen(t *testing.T) {
	var left [2]*group.Group
	runOn(t, 2, func(ctx context.Context, world *group.Group) (err error) {
		left[world.Rank()], err = world.Split(ctx, 0, 0)
		return err
	})
	for _, g := range left {
		wantError(t, g.Global().Err(), comm.ErrClosed)
	}
}

func TestRunManyRanks(t *testing.T) { runOn(t, 64, sumsRanks) }
