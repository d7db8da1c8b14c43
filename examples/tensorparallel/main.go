// Tensorparallel computes Y = relu(X·A)·B, a transformer's feed-forward block,
// on a mesh of two dimensions. Along "data" the ranks split the rows of X. Along
// "tensor" they split the columns of A and the rows of B, so that no rank needs
// a whole weight matrix.
//
//	goccl run -n 6 ./examples/tensorparallel
//
// gonum computes on the host. With a GPU for each rank the shards travel by NCCL.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"

	"gonum.org/v1/gonum/mat"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
)

const tokens, width, hidden = 50, 32, 128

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

	// "tensor" comes last, so its groups are neighbours, which share the fastest links.
	replicas, shards := factor(world.Size())
	if replicas > tokens || shards > hidden {
		return fmt.Errorf("the mesh is %d by %d, want at most %d by %d", replicas, shards, tokens, hidden)
	}
	mesh, err := world.Mesh(group.Dim{Name: "data", Size: replicas}, group.Dim{Name: "tensor", Size: shards})
	if err != nil {
		return err
	}
	tensor, err := mesh.Group(ctx, "tensor")
	if err != nil {
		return err
	}
	defer tensor.Close()
	data, err := mesh.Group(ctx, "data")
	if err != nil {
		return err
	}
	defer data.Close()

	// A real job would load only its shards. The whole matrices are for the check.
	x, a, b := random(1, tokens, width), random(2, width, hidden), random(3, hidden, width)
	top, bottom := share(tokens, data.Size(), data.Rank())
	left, right := share(hidden, tensor.Size(), tensor.Rank())

	// Each rank has one term of its rows of Y, and the terms add up along "tensor".
	term := feedForward(x.Slice(top, bottom, 0, width), a.Slice(0, width, left, right), b.Slice(left, right, 0, width))
	rows := buffer.Of(term.RawMatrix().Data)
	if err := tensor.Global().AllReduceInPlace(ctx, rows, reduceop.Sum); err != nil {
		return err
	}

	// The rows come together along "data". Their number need not divide evenly.
	counts := make([]int, data.Size())
	for rank := range counts {
		from, to := share(tokens, data.Size(), rank)
		counts[rank] = (to - from) * width
	}
	y := mat.NewDense(tokens, width, nil)
	if err := data.Global().AllGatherV(ctx, rows, buffer.Of(y.RawMatrix().Data), counts); err != nil {
		return err
	}

	if !mat.EqualApprox(y, feedForward(x, a, b), 1e-9) {
		return errors.New("the sharded product differs from the whole one")
	}
	if world.Rank() == 0 {
		fmt.Printf("ok: %d ranks on %s, as data %d by tensor %d\n", world.Size(), world.Global().Backend(), replicas, shards)
	}
	return nil
}

func feedForward(x, a, b mat.Matrix) *mat.Dense {
	var h, y mat.Dense
	h.Mul(x, a)
	h.Apply(func(_, _ int, v float64) float64 { return max(v, 0) }, &h)
	y.Mul(&h, b)
	return &y
}

// factor returns the two factors of n that are closest together, the smaller first.
func factor(n int) (small, large int) {
	for i := 1; i*i <= n; i++ {
		if n%i == 0 {
			small, large = i, n/i
		}
	}
	return small, large
}

// share returns the range of part i, when n things are split as evenly as can be.
func share(n, parts, i int) (from, to int) { return i * n / parts, (i + 1) * n / parts }

func random(seed uint64, rows, cols int) *mat.Dense {
	source := rand.New(rand.NewPCG(seed, 0))
	m := mat.NewDense(rows, cols, nil)
	m.Apply(func(_, _ int, _ float64) float64 { return source.NormFloat64() }, m)
	return m
}
