package nccl_test

import (
	"testing"

	"github.com/goccl/goccl/internal/gpusim"
)

func TestCloseLeavesNothing(t *testing.T) {
	gpusim.Current(t).CheckLeaks(t)
	for _, n := range []int{1, 2, 3, 8} {
		if err := try(n, func(r *rank) {
			sub := must(r.world.Split(r.ctx, r.Rank()%2, 0))
			r.works(r.Communicator)
			r.works(sub.Global())
			check(sub.Close())
			r.works(r.Communicator)
		}); err != nil {
			t.Fatal(err)
		}
	}
}
