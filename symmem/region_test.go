package symmem_test

import (
	"context"
	"errors"
	"math"
	"os"
	"testing"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/reduceop"
	"github.com/goccl/goccl/symmem"
)

var reachPeers = register("reachPeers", func(r *rank) {
	for _, n := range []int{0, 1, 1027} {
		region := r.region(buffer.Int32, n)
		local := region.Local()
		device, onGPU := local.Device()
		expect(region.Rank() == r.Rank() && region.Size() == r.Size(), "the region is rank %d of %d", region.Rank(), region.Size())
		expect(local.Len() == n && local.DType() == buffer.Int32 && onGPU == (r.where != host) && (!onGPU || device == r.gpu()), "Local is %v", local)
		expect(onGPU || local.Addr()%uintptr(os.Getpagesize()) == 0, "Local is at %#x", local.Addr())
		for peer := range r.Size() {
			pad := must(region.SignalPad(peer))
			expect(pad.Len() >= symmem.Channels*r.Size() && pad.DType() == buffer.Uint32, "the pad is %v", pad)
			r.holds(pad, constant(0), "a fresh pad")
			r.holds(must(region.Peer(peer)), constant(0), "a fresh region")
		}
		ok(region.Barrier(r.ctx))
		r.write(must(region.Peer(r.next())), func(i int) float32 { return float32(100*i + r.next()) })
		r.write(must(region.SignalPad(r.next())), constant(1+r.next()))
		ok(region.Barrier(r.ctx))
		for peer := range r.Size() {
			r.holds(must(region.Peer(peer)), func(i int) float32 { return float32(100*i + peer) }, "rank", peer)
			r.holds(must(region.SignalPad(peer)), constant(1+peer), "the pad of rank", peer)
		}
		expect(must(region.Peer(r.Rank())) == local, "this rank's Peer is not Local")
		ok(region.Close())
	}
})

func TestRanksReachEachOther(t *testing.T) {
	run(t, reachPeers, "", append([]setting{{host, 1, false}, {host, 1, true}, {host, 17, false}, {ownGPU, 1, false}}, allSettings...)...)
}

var closeAlone = register("closeAlone", func(r *rank) {
	// The second is too large to share a slab.
	for _, n := range []int{100, 5 << 20} {
		region := r.region(buffer.Float32, n)
		tail := region.Local().Slice(n-100, n)
		r.write(tail, constant(r.Rank()+1))
		ok(region.Barrier(r.ctx))
		if r.Rank() == 0 {
			ok(region.Close())
		}
		ok(r.Barrier(r.ctx))
		other := r.region(buffer.Float32, 100)
		r.write(other.Local(), constant(-1))
		ok(r.Barrier(r.ctx))
		if r.Rank() != 0 {
			r.holds(must(region.Peer(0)).Slice(n-100, n), constant(1), "a rank that has closed")
		}
		ok(errors.Join(region.Close(), region.Close(), other.Close()))

		fails(r.AllReduceInPlace(r.ctx, tail, reduceop.Sum), comm.ErrClosed)
		fails(r.AllReduceInPlace(r.ctx, region.Local(), reduceop.Sum), comm.ErrArgument, "closed")
		fails(cudart.Copy(r.ctx, buffer.Of(make([]float32, 100)), tail), comm.ErrClosed)
		for _, err := range []error{
			second(region.Peer(0)), second(region.SignalPad(0)), second(region.Multicast()),
			region.Barrier(r.ctx), region.PutSignal(r.ctx, 0, 0), region.WaitSignal(r.ctx, 0, 0),
		} {
			fails(err, comm.ErrClosed)
		}
		ok(r.Barrier(r.ctx))
	}
})

func TestCloseIsNoCollective(t *testing.T) {
	run(t, closeAlone, "", setting{host, 2, false}, setting{host, 2, true}, setting{ownGPU, 2, false}, setting{ownGPU, 2, true})
}

var outliveGroup = register("outliveGroup", func(r *rank) {
	region := r.region(buffer.Float32, 100)
	r.write(region.Local(), constant(7))
	ok(region.Barrier(r.ctx))
	ok(r.world.Close())
	fails(region.Barrier(r.ctx), comm.ErrClosed)
	if r.where == host {
		r.holds(must(region.Peer(r.next())), constant(7))
		ok(region.Close())
	} else {
		fails(second(region.Peer(0)), comm.ErrClosed)
	}
})

func TestClosingTheGroupClosesOnlyGPURegions(t *testing.T) { run(t, outliveGroup, "", bothKinds...) }

var nonMember = register("nonMember", func(r *rank) {
	pair := must(r.world.New(r.ctx, []int{1, 2}))
	defer pair.Close()
	region := must(symmem.Rendezvous(r.ctx, pair.Global(), buffer.Float32, 8))
	defer region.Close()
	r.write(region.Local(), constant(r.Rank()))
	ok(pair.Global().AllReduceInPlace(r.ctx, region.Local(), reduceop.Sum))
	r.holds(region.Local(), constant(3))
	ok(errors.Join(region.PutSignal(r.ctx, 1-region.Rank(), 3), region.WaitSignal(r.ctx, 1-region.Rank(), 3), region.Barrier(r.ctx)))
	expect(region.Rank() == r.Rank()-1, "the region's rank is %d", region.Rank())
	if !pair.Member() {
		expect(region.Local().Len()+must(region.Peer(1)).Len()+must(region.SignalPad(1)).Len() == 0, "a non-member has memory")
		fails(second(region.Multicast()), errors.ErrUnsupported)
		ok(region.EnqueueBarrier(r.ctx, nil))
		ok(must(symmem.RendezvousOn(r.ctx, pair.Global(), 99, buffer.Float32, 8)).Close())
	}
})

func TestNilAndZeroRegions(t *testing.T) {
	for _, r := range []*symmem.Region{nil, {}} {
		if r.Rank() != -1 || r.Size() != 0 || r.Local().Len() != 0 || r.Close() != nil {
			t.Errorf("the region has rank %d of %d, and %v", r.Rank(), r.Size(), r.Local())
		}
		for i, err := range []error{
			second(r.Peer(0)), second(r.SignalPad(0)), second(r.Multicast()),
			r.Barrier(t.Context()), r.WaitSignal(t.Context(), 0, 0), r.EnqueueBarrier(t.Context(), nil),
		} {
			if !errors.Is(err, comm.ErrArgument) {
				t.Errorf("call %d gave %v, want ErrArgument", i, err)
			}
		}
	}
}

func TestNonMember(t *testing.T) { run(t, nonMember, "", hostSettings...) }

var badArguments = register("badArguments", func(r *rank) {
	fails(second(r.try(0, 1)), comm.ErrArgument, "type")
	fails(second(r.try(buffer.Float32, -1)), comm.ErrArgument, "n is -1")
	fails(second(r.try(buffer.Float32, math.MaxInt/4)), comm.ErrArgument)
	fails(second(symmem.RendezvousOn(r.ctx, r.Communicator, -1, buffer.Float32, 1)), comm.ErrArgument, "device is -1")
	err := second(r.try(buffer.Float32, 1<<48))
	region := r.region(buffer.Float32, 1)
	defer region.Close()
	if r.where == host {
		expect(err != nil, "a petabyte was allocated")
		fails(second(region.Multicast()), errors.ErrUnsupported, "host memory")
		fails(region.EnqueueBarrier(r.ctx, cudart.BorrowStream(0, 0)), errors.ErrUnsupported)
	} else {
		fails(err, cudart.ErrOutOfMemory)
		fails(second(region.Multicast()), errors.ErrUnsupported, "ranks 0, 1 share GPU-")
		fails(second(symmem.RendezvousOn(r.ctx, r.Communicator, 999, buffer.Float32, 1)), comm.ErrArgument, "device is 999")
		fails(region.EnqueueBarrier(r.ctx, cudart.BorrowStream(1, 0)), comm.ErrArgument, "GPU 1")
	}
	for _, err := range []error{
		second(region.Peer(-1)), second(region.Peer(3)), second(region.SignalPad(3)),
		region.PutSignal(r.ctx, 3, 0), region.PutSignal(r.ctx, 0, -1),
		region.WaitSignal(r.ctx, -1, 0), region.WaitSignal(r.ctx, 0, symmem.Channels), region.EnqueueBarrier(r.ctx, nil),
	} {
		fails(err, comm.ErrArgument)
	}
	ok(region.Barrier(r.ctx))
})

func TestRefusalsLeaveTheCommunicatorUsable(t *testing.T) {
	run(t, badArguments, "", bothKinds...)
	if _, err := symmem.Rendezvous(context.Background(), nil, buffer.Float32, 1); !errors.Is(err, comm.ErrArgument) {
		t.Errorf("with no communicator: %v", err)
	}
	if err := (*symmem.Region)(nil).Close(); err != nil {
		t.Error(err)
	}
}

var disagree = register("disagree", func(r *rank) {
	odd := min(r.Rank(), 2) / 2 // 1 on rank 2
	var err error
	var word string
	switch r.arg {
	case "type":
		err, word = second(r.try([]buffer.DType{buffer.Float32, buffer.Int32}[odd], 8)), "int32[8]"
	case "length":
		err, word = second(r.try(buffer.Float32, 8*odd)), "float32[0]"
	case "refusal":
		if err, word = second(r.try(buffer.Float32, -odd)), "n is -1"; odd == 1 {
			fails(err, comm.ErrArgument)
			err = r.Barrier(r.ctx)
		}
	case "memory":
		r.where = []string{host, sharedGPU}[odd]
		err, word = second(r.try(buffer.Float32, 8)), "on a GPU"
	default:
		a, b := r.region(buffer.Float32, 4096), r.region(buffer.Float32, 4096)
		defer a.Close()
		defer b.Close()
		bufs := map[string]buffer.Buffer{
			"region": b.Local().Slice(0, 2048), "offset": a.Local().Slice(4, 2052), "plain": buffer.Of(make([]float32, 2048)),
		}
		err = r.AllReduceInPlace(r.ctx, []buffer.Buffer{a.Local().Slice(0, 2048), bufs[r.arg]}[odd], reduceop.Sum)
		word = map[string]string{"region": "region 2 at byte 0", "offset": "region 1 at byte 16", "plain": "region 1"}[r.arg]
	}
	fails(err, comm.ErrMismatch, word)
	blames(err, 2)
})

func TestRanksThatDisagree(t *testing.T) {
	for _, on := range []string{"type", "length", "refusal", "memory", "region", "offset", "plain"} {
		settings := hostSettings
		if on == "region" || on == "offset" {
			settings = []setting{{host, 3, true}, {host, 3, false}, {sharedGPU, 3, false}, {withNCCL, 3, false}}
		}
		t.Run(on, func(t *testing.T) { run(t, disagree, on, settings...) })
	}
}
