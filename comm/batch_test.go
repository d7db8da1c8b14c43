package comm_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/reduceop"
)

func finish(ctx context.Context, c *comm.Communicator, b *comm.Batch) error {
	w, err := c.Start(ctx, b)
	if err != nil {
		return err
	}
	return w.Wait(ctx)
}

func TestOnlySomeRanksBatchTheirTransfers(t *testing.T) {
	runOn(t, 3, func(ctx context.Context, c *comm.Communicator) (err error) {
		sum, sent, got := []int64{10 + int64(c.Rank()), 1}, []int64{7}, []int64{0}
		switch c.Rank() {
		case 0:
			err = finish(ctx, c, new(comm.Batch).AllReduceInPlace(buffer.Of(sum), reduceop.Sum).Send(buffer.Of(sent), 1))
			got = sent
		case 1:
			err = cmp.Or(c.AllReduceInPlace(ctx, buffer.Of(sum), reduceop.Sum), c.Recv(ctx, buffer.Of(got), 0))
		default:
			err = finish(ctx, c, new(comm.Batch).Send(buffer.Of(sent), 2).AllReduceInPlace(buffer.Of(sum), reduceop.Sum).Recv(buffer.Of(got), 2))
		}
		if err == nil && (!slices.Equal(sum, []int64{33, 3}) || got[0] != 7) {
			err = fmt.Errorf("got %v and %v, want [33 3] and [7]", sum, got)
		}
		return err
	})
}

func TestBatchWithSendsInLineFails(t *testing.T) {
	runOn(t, 2, func(ctx context.Context, c *comm.Communicator) error {
		if c.Rank() == 1 {
			return nil
		}
		data := buffer.Of([]int32{1})
		if err := finish(ctx, c, new(comm.Batch).Send(data, 1).Send(data, 1).Send(data, 1)); !errors.Is(err, comm.ErrPeerLost) {
			return fmt.Errorf("got %w, want ErrPeerLost", err)
		}
		return nil
	})
}

// A failed call returns nil, and a program that misses its error must not go on as if all were well.
func TestNilsAreRefused(t *testing.T) {
	var c *comm.Communicator
	var w *comm.Work
	var b *comm.Batch
	b.Reset()
	<-w.Done()
	ctx, data := t.Context(), buffer.Of([]int32{1})
	_, started := c.Start(ctx, b.Barrier())
	for i, err := range []error{
		started, c.Barrier(ctx), c.WithStream(nil).AllReduceInPlace(ctx, data, reduceop.Sum), c.Agree(ctx, nil), c.Enqueue(ctx, nil, b), c.Err(), w.Wait(ctx),
	} {
		if !errors.Is(err, comm.ErrArgument) {
			t.Errorf("call %d returned %v, want ErrArgument", i, err)
		}
	}
}

func TestOverlapIsFoundAfterLikeBuffersPassed(t *testing.T) {
	runOn(t, 2, func(ctx context.Context, c *comm.Communicator) error {
		all := buffer.Of(make([]int32, 8))
		apart := []buffer.Buffer{all.Slice(0, 3), all.Slice(4, 7)}
		for _, overlapping := range [][]buffer.Buffer{{all.Slice(0, 3), all.Slice(2, 5)}, {all.Slice(0, 5), all.Slice(4, 7)}} {
			if err := cmp.Or(c.AllReduceCoalescedInPlace(ctx, apart, reduceop.Sum), c.AllReduceCoalescedInPlace(ctx, apart, reduceop.Sum)); err != nil {
				return err
			}
			if err := c.AllReduceCoalescedInPlace(ctx, overlapping, reduceop.Sum); !errors.Is(err, comm.ErrArgument) {
				return fmt.Errorf("got %w, want ErrArgument", err)
			}
		}
		return nil
	})
}
