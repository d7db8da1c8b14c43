package symmem_test

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/reduceop"
	"github.com/goccl/goccl/symmem"
)

// A small call begins under the communicator's lock, with no hold on its regions.
// Only processes unmap a closed region, and only goroutines show their races.
var smallSettings = []setting{{host, 2, false}, {host, 3, false}, {host, 2, true}}

// smallCounts go through the slots, and straight from the peers' regions.
var smallCounts = []int{4, 2048}

// begin returns once a call has begun on another goroutine.
func (r *rank) begin(call func() error) <-chan error {
	before, result := r.Stats().Calls, make(chan error, 1)
	go func() { result <- call() }()
	for r.Stats().Calls == before {
		runtime.Gosched()
	}
	return result
}

var latePeer = register("latePeer", func(r *rank) {
	word := buffer.Of([]int32{0})
	for _, n := range smallCounts {
		region, out := r.region(buffer.Float32, n), buffer.Of(make([]float32, n))
		r.write(region.Local(), constant(1))
		sum := func() error { return r.AllReduce(r.ctx, region.Local(), out, reduceop.Sum) }
		ok(r.Barrier(r.ctx))
		switch r.Rank() {
		case 0:
			result := r.begin(sum)
			ok(r.Recv(r.ctx, word, 1))
			ok(region.Close())
			ok(r.Send(r.ctx, word, 1))
			ok(<-result)
		case 1:
			ok(r.Send(r.ctx, word, 0))
			ok(r.Recv(r.ctx, word, 0))
			fallthrough
		default:
			ok(sum())
		}
		r.holds(out, constant(r.Size()))
		ok(region.Close())
	}

	g := must(r.world.Split(r.ctx, 0, 0))
	defer g.Close()
	c := &rank{Communicator: g.Global()}
	ok(c.Barrier(r.ctx))
	if r.Rank() == 0 {
		result := c.begin(func() error { return c.AllReduceInPlace(r.ctx, word, reduceop.Sum) })
		ok(g.Close())
		fails(<-result, comm.ErrClosed)
	}
	ok(r.Barrier(r.ctx))
})

func TestASmallCallThatWaitsHoldsUpNothing(t *testing.T) { run(t, latePeer, "", smallSettings...) }

var closedMeanwhile = register("closedMeanwhile", func(r *rank) {
	for round := range 12 {
		g := must(r.world.Split(r.ctx, 0, 0))
		c, n, closer := g.Global(), smallCounts[round%2], round/4%r.Size()
		in, out := must(symmem.Rendezvous(r.ctx, c, buffer.Float32, n)), must(symmem.Rendezvous(r.ctx, c, buffer.Float32, n))
		r.write(in.Local(), constant(1))
		recv, victim := buffer.Of(make([]float32, n)), in
		if round%4 >= 2 {
			recv, victim = out.Local(), out
		}
		sum := func() error { return c.AllReduce(r.ctx, in.Local(), recv, reduceop.Sum) }
		ok(sum())
		var closing sync.WaitGroup
		if r.Rank() == closer {
			closing.Go(func() {
				time.Sleep(time.Duration(round) * 50 * time.Microsecond)
				ok(victim.Close())
			})
		}
		var err error
		for ; err == nil; err = sum() {
			if victim == in || r.Rank() != closer {
				r.holds(recv.Slice(n-1, n), constant(r.Size()))
				r.write(recv.Slice(n-1, n), constant(0))
			}
		}
		if closing.Wait(); r.Rank() == closer {
			fails(err, comm.ErrClosed, "region")
		} else {
			fails(err, comm.ErrMismatch, "refused")
			blames(err, closer)
		}
		ok(r.Barrier(r.ctx))
		ok(in.Close())
		ok(out.Close())
		ok(g.Close())
	}
})

func TestRegionsCloseAmidSmallCalls(t *testing.T) { run(t, closedMeanwhile, "", smallSettings...) }
