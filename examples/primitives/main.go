// Primitives makes each basic call once, and shows every rank's buffer before
// and after it. The calls and their in-place layouts are Bagua's.
//
//	goccl run -n 3 ./examples/primitives
//
// With a GPU for each rank the same calls run on NCCL.
package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
)

// count is the length of a block: one rank's part of a buffer.
const count = 2

// input is element i of a rank's buffer before each call.
func input(rank, i int) int { return 100*(rank+1) + i }

// A demo is one call as this rank makes it.
type demo struct {
	name    string
	in, out int // blocks in the two buffers; out is 0 for a call in place
	call    func(in, out buffer.Buffer) error
	want    func(i int) int // element i of the result
}

func demos(ctx context.Context, c *comm.Communicator) []demo {
	me, n := c.Rank(), c.Size()
	root, last := min(1, n-1), n-1

	// What the results should be.
	same := func(i int) int { return input(me, i) }
	sum := func(i int) int { return 100*n*(n+1)/2 + n*i }
	myShare := func(i int) int { return sum(me*count + i) }
	gathered := func(i int) int { return input(i/count, i%count) }
	scattered := func(i int) int { return input(root, me*count+i) }
	exchanged := func(i int) int { return input(i/count, me*count+i%count) }

	// In some calls the root has a block for every rank, and the others one.
	isRoot := me == root
	rootBlocks := pick(isRoot, n, 1)

	return []demo{
		{"Send from rank 0, Recv on the last", 1, 0, func(buf, _ buffer.Buffer) error {
			switch {
			case n > 1 && me == 0:
				return c.Send(ctx, buf, last)
			case n > 1 && me == last:
				return c.Recv(ctx, buf, 0)
			}
			return nil
		}, func(i int) int { return input(pick(me == last, 0, me), i) }},

		{"Broadcast", 1, 0, func(buf, _ buffer.Buffer) error {
			return c.Broadcast(ctx, buf, root)
		}, func(i int) int { return input(root, i) }},
		{"BroadcastCoalesced", 2, 0, func(buf, _ buffer.Buffer) error {
			return c.BroadcastCoalesced(ctx, []buffer.Buffer{buf.Slice(0, 1), buf.Slice(1, buf.Len())}, root)
		}, func(i int) int { return input(root, i) }},

		{"Reduce", 1, 1, func(send, recv buffer.Buffer) error {
			return c.Reduce(ctx, send, recv, root, reduceop.Sum)
		}, func(i int) int { return pick(isRoot, sum(i), 0) }},
		{"ReduceInPlace", 1, 0, func(buf, _ buffer.Buffer) error {
			return c.ReduceInPlace(ctx, buf, root, reduceop.Sum)
		}, pick(isRoot, sum, same)},

		{"AllReduce", 1, 1, func(send, recv buffer.Buffer) error {
			return c.AllReduce(ctx, send, recv, reduceop.Sum)
		}, sum},
		{"AllReduceInPlace", 1, 0, func(buf, _ buffer.Buffer) error {
			return c.AllReduceInPlace(ctx, buf, reduceop.Sum)
		}, sum},
		{"AllReduceCoalescedInPlace", 2, 0, func(buf, _ buffer.Buffer) error {
			return c.AllReduceCoalescedInPlace(ctx, []buffer.Buffer{buf.Slice(0, 1), buf.Slice(1, buf.Len())}, reduceop.Sum)
		}, sum},

		{"AllGather", 1, n, func(send, recv buffer.Buffer) error {
			return c.AllGather(ctx, send, recv)
		}, gathered},
		{"AllGatherInPlace: rank k gives its block k", n, 0, func(buf, _ buffer.Buffer) error {
			return c.AllGatherInPlace(ctx, buf)
		}, func(i int) int { return input(i/count, i) }},

		{"Gather", 1, n, func(send, recv buffer.Buffer) error {
			return c.Gather(ctx, send, recv, root)
		}, func(i int) int { return pick(isRoot, gathered(i), 0) }},
		{"GatherInPlace: the root keeps its own block", rootBlocks, 0, func(buf, _ buffer.Buffer) error {
			return c.GatherInPlace(ctx, buf, count, root)
		}, func(i int) int { return pick(isRoot && i/count != root, gathered(i), same(i)) }},

		{"Scatter", n, 1, func(send, recv buffer.Buffer) error {
			return c.Scatter(ctx, send, recv, root)
		}, scattered},
		{"ScatterInPlace: the root does not change", rootBlocks, 0, func(buf, _ buffer.Buffer) error {
			return c.ScatterInPlace(ctx, buf, count, root)
		}, pick(isRoot, same, scattered)},

		{"ReduceScatter", n, 1, func(send, recv buffer.Buffer) error {
			return c.ReduceScatter(ctx, send, recv, reduceop.Sum)
		}, myShare},
		{"ReduceScatterInPlace: the result is block 0", n, 0, func(buf, _ buffer.Buffer) error {
			return c.ReduceScatterInPlace(ctx, buf, reduceop.Sum)
		}, func(i int) int { return pick(i < count, myShare(i), same(i)) }},

		{"AllToAll", n, n, func(send, recv buffer.Buffer) error {
			return c.AllToAll(ctx, send, recv)
		}, exchanged},
		{"AllToAllInPlace", n, 0, func(buf, _ buffer.Buffer) error {
			return c.AllToAllInPlace(ctx, buf)
		}, exchanged},

		{"Barrier", 1, 0, func(_, _ buffer.Buffer) error { return c.Barrier(ctx) }, same},
	}
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	world, err := group.Init(ctx, nil)
	if err != nil {
		return err
	}
	defer world.Close()
	c := world.Global()

	for _, d := range demos(ctx, c) {
		before := fill(d.in*count, func(i int) int { return input(c.Rank(), i) })
		in, out := slices.Clone(before), make([]int, d.out*count)
		if err := d.call(buffer.Of(in), buffer.Of(out)); err != nil {
			return err
		}
		after := pick(d.out == 0, in, out)
		if want := fill(len(after), d.want); !slices.Equal(after, want) {
			return fmt.Errorf("%s gave %v, want %v", d.name, after, want)
		}
		if err := show(ctx, c, d.name, fmt.Sprintf("  rank %d: %v -> %v\n", c.Rank(), before, after)); err != nil {
			return err
		}
	}
	if c.Rank() == 0 {
		fmt.Printf("ok: %d ranks on %s, with root %d\n", c.Size(), c.Backend(), min(1, c.Size()-1))
	}
	return nil
}

// show prints every rank's line on rank 0, in rank order. The lines differ in
// length, so the ranks first exchange their lengths.
func show(ctx context.Context, c *comm.Communicator, title, line string) error {
	lengths := make([]int, c.Size())
	if err := c.AllGather(ctx, buffer.Of([]int{len(line)}), buffer.Of(lengths)); err != nil {
		return err
	}
	total := 0
	for _, n := range lengths {
		total += n
	}
	text := make([]byte, total)
	if err := c.AllGatherV(ctx, buffer.Of([]byte(line)), buffer.Of(text), lengths); err != nil {
		return err
	}
	if c.Rank() == 0 {
		fmt.Printf("%s\n%s", title, text)
	}
	return nil
}

func fill(n int, element func(int) int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = element(i)
	}
	return s
}

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
