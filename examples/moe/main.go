// Moe runs one mixture-of-experts layer, with an expert on each rank. Every
// token is dispatched to the experts that its gate chose, and their answers are
// combined where it came from. The counts differ for each pair of ranks, and may be 0.
//
//	goccl run -n 4 ./examples/moe
//
// With a GPU for each rank the tokens travel by NCCL.
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"math/rand/v2"

	"gonum.org/v1/gonum/floats"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
)

const (
	width = 16 // elements in a token
	topK  = 2  // experts for each token
)

// A route is one of the gate's choices. Routes are kept by expert.
type route struct {
	token  int
	weight float64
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

	// Ranks have different numbers of tokens, and a random gate stands in for a trained one.
	random := rand.New(rand.NewPCG(uint64(c.Rank()), 0))
	tokens := make([]float64, (1+random.IntN(20))*width)
	for i := range tokens {
		tokens[i] = random.NormFloat64()
	}
	routes := make([][]route, c.Size())
	for token := range len(tokens) / width {
		for _, e := range random.Perm(c.Size())[:min(topK, c.Size())] {
			routes[e] = append(routes[e], route{token, random.Float64()})
		}
	}

	got, err := layer(ctx, c, tokens, routes)
	if err != nil {
		return err
	}

	// The check applies every expert here, with no communication.
	want := make([]float64, len(tokens))
	for e := range routes {
		for _, r := range routes[e] {
			floats.AddScaled(row(want, r.token), r.weight, expert(e, row(tokens, r.token)))
		}
	}
	if !floats.EqualApprox(got, want, 1e-12) {
		return fmt.Errorf("the output is %g away from the one computed here", floats.Distance(got, want, 2))
	}
	if c.Rank() == 0 {
		fmt.Printf("ok: %d ranks on %s, %d tokens on rank 0\n", c.Size(), c.Backend(), len(tokens)/width)
	}
	return nil
}

// layer returns, for each token, the weighted sum of its experts' answers.
func layer(ctx context.Context, c *comm.Communicator, tokens []float64, routes [][]route) ([]float64, error) {
	// Lay the tokens out by expert. Counts are elements, not tokens.
	var outbox []float64
	sendCounts, recvCounts := make([]int, c.Size()), make([]int, c.Size())
	for e := range routes {
		sendCounts[e] = len(routes[e]) * width
		for _, r := range routes[e] {
			outbox = append(outbox, row(tokens, r.token)...)
		}
	}

	// Dispatch. Each expert first learns how much is coming from whom.
	if err := c.AllToAll(ctx, buffer.Of(sendCounts), buffer.Of(recvCounts)); err != nil {
		return nil, err
	}
	total := 0
	for _, n := range recvCounts {
		total += n
	}
	inbox := make([]float64, total)
	if err := c.AllToAllV(ctx, buffer.Of(outbox), sendCounts, buffer.Of(inbox), recvCounts); err != nil {
		return nil, err
	}

	// Combine. The same exchange with the counts swapped brings each answer to its token's place.
	answers := expert(c.Rank(), inbox)
	if err := c.AllToAllV(ctx, buffer.Of(answers), recvCounts, buffer.Of(outbox), sendCounts); err != nil {
		return nil, err
	}
	output := make([]float64, len(tokens))
	for e := range routes {
		for _, r := range routes[e] {
			floats.AddScaled(row(output, r.token), r.weight, outbox[:width])
			outbox = outbox[width:]
		}
	}
	return output, nil
}

// expert applies expert e to any number of tokens. No two experts answer alike.
func expert(e int, tokens []float64) []float64 {
	answers := make([]float64, len(tokens))
	for i, v := range tokens {
		answers[i] = float64(e+1) * math.Tanh(v+float64(i%width)/width)
	}
	return answers
}

func row(tokens []float64, i int) []float64 { return tokens[i*width:][:width] }
