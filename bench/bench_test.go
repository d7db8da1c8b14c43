package bench

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/perf"
	"github.com/goccl/goccl/internal/units"
	"github.com/goccl/goccl/reduceop"
)

// benchmark is a work that moves some bytes.
type benchmark struct {
	name       string
	collective perf.Collective
	bytes      int
}

func sizeName(bytes int) string { return strings.ReplaceAll(units.FormatBytes(bytes), " ", "") }

// sweep registers a collective at each size.
func sweep(k perf.Collective, t buffer.DType, memory string) (all []benchmark) {
	for _, size := range []int{64, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20} {
		b := benchmark{fmt.Sprintf("type=%v/memory=%s/size=%s", t, memory, sizeName(size)), k, size}
		works[b.key()] = func(ctx context.Context, c *comm.Communicator) (work, error) {
			rig, err := perf.NewRig(ctx, c, perf.Memory{Bytes: perf.Room(size, 1), Symmetric: memory == "symmetric"})
			if err != nil {
				return work{}, err
			}
			one := rig.Case(perf.Spec{Collective: k, Type: t, Bytes: size})
			return work{one.Time, rig.Close}, one.Fill(ctx)
		}
		all = append(all, b)
	}
	return all
}

func (b benchmark) key() string { return b.collective.String() + "/" + b.name }

// coalesced registers an in-place all-reduce of a thousand KiB, in that many
// separate buffers or in one.
func coalesced(buffers int) benchmark {
	const total = 1000 << 10
	b := benchmark{fmt.Sprint("buffers=", buffers), perf.AllReduce, total}
	works[b.key()] = func(_ context.Context, c *comm.Communicator) (work, error) {
		w, bufs, n := work{close: func() error { return nil }}, make([]buffer.Buffer, buffers), total/4/buffers
		for i := range bufs {
			bufs[i] = buffer.Of(make([]float32, n))
		}
		if device, ok := c.Device(); ok {
			memory, err := cudart.Alloc(device, buffer.Float32, 2*n*buffers)
			if err != nil {
				return w, err
			}
			for i := range bufs {
				bufs[i] = memory.Buffer().Slice(2*n*i, 2*n*i+n)
			}
			w.close = memory.Close
		}
		w.run = func(ctx context.Context, iterations int) (_ time.Duration, err error) {
			start := time.Now()
			for i := 0; i < iterations && err == nil; i++ {
				if buffers == 1 {
					err = c.AllReduceInPlace(ctx, bufs[0], reduceop.Sum)
				} else {
					err = c.AllReduceCoalescedInPlace(ctx, bufs, reduceop.Sum)
				}
			}
			return time.Since(start), err
		}
		return w, nil
	}
	return b
}

var (
	allReduce = [][]benchmark{
		sweep(perf.AllReduce, buffer.Float32, "plain"), sweep(perf.AllReduce, buffer.Float32, "symmetric"),
		sweep(perf.AllReduce, buffer.Float16, "plain"), sweep(perf.AllReduce, buffer.BFloat16, "plain"),
	}
	allGather     = sweep(perf.AllGather, buffer.Float32, "plain")
	reduceScatter = sweep(perf.ReduceScatter, buffer.Float32, "plain")
	allToAll      = sweep(perf.AllToAll, buffer.Float32, "plain")
	broadcast     = sweep(perf.Broadcast, buffer.Float32, "plain")
	packing       = []benchmark{coalesced(1), coalesced(1000)}
)

func BenchmarkAllReduce(b *testing.B)     { run(b, allReduce...) }
func BenchmarkAllGather(b *testing.B)     { run(b, allGather) }
func BenchmarkReduceScatter(b *testing.B) { run(b, reduceScatter) }
func BenchmarkAllToAll(b *testing.B)      { run(b, allToAll) }
func BenchmarkBroadcast(b *testing.B)     { run(b, broadcast) }
func BenchmarkCoalesced(b *testing.B)     { run(b, packing) }

func run(b *testing.B, lists ...[]benchmark) {
	c := lead(b)
	for _, list := range lists {
		for _, one := range list {
			b.Run(fmt.Sprintf("backend=%s/ranks=%d/%s", c.Backend(), c.Size(), one.name), func(b *testing.B) {
				b.ReportAllocs()
				took := direct(b, one.key(), b.N, b.ResetTimer, b.StopTimer)
				nanos := float64(took.Nanoseconds()) / float64(b.N)
				b.ReportMetric(nanos, "ns/op")
				b.ReportMetric(float64(one.bytes)/nanos, "algbw-GB/s")
				b.ReportMetric(float64(one.bytes)/nanos*one.collective.BusFactor(c.Size()), "busbw-GB/s")
			})
		}
	}
}

// The benchmarks' job must keep working, though nothing runs them with the tests.
func TestRanksFollowOrders(t *testing.T) {
	c := lead(t)
	for _, one := range []benchmark{allReduce[0][0], allReduce[1][1], allToAll[2], packing[1]} {
		var before, after uint64
		direct(t, one.key(), 5, func() { before = c.Stats().Calls }, func() { after = c.Stats().Calls })
		if after-before != 5 {
			t.Errorf("%s made %d calls while timed, want 5", one.key(), after-before)
		}
	}
}
