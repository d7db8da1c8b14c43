package main

import (
	"iter"
	"math"
	"math/rand/v2"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// A layer keeps its weights and biases in one slice, and their gradients in
// another, so that each can travel as one buffer.
type layer struct {
	in, out       int
	params, grads []float64
}

// split views params or grads as a matrix of weights and a row of biases.
func (l *layer) split(s []float64) (weights *mat.Dense, biases []float64) {
	return mat.NewDense(l.in, l.out, s[:l.in*l.out]), s[l.in*l.out:]
}

// A network is a perceptron with tanh between its layers.
type network []*layer

func newNetwork(seed uint64, widths ...int) (net network) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i, out := range widths[1:] {
		in := widths[i]
		l := &layer{in, out, make([]float64, (in+1)*out), make([]float64, (in+1)*out)}
		for j := range in * out {
			l.params[j] = random.NormFloat64() / math.Sqrt(float64(in))
		}
		net = append(net, l)
	}
	return net
}

// forward returns each layer's input, and last the network's output. A row is a sample.
func (net network) forward(x *mat.Dense) []*mat.Dense {
	activations := []*mat.Dense{x}
	for i, l := range net {
		weights, biases := l.split(l.params)
		a := new(mat.Dense)
		a.Mul(activations[i], weights)
		a.Apply(func(_, col int, v float64) float64 {
			if i == len(net)-1 {
				return v + biases[col]
			}
			return math.Tanh(v + biases[col])
		}, a)
		activations = append(activations, a)
	}
	return activations
}

// loss returns the mean squared error.
func (net network) loss(x, y *mat.Dense) float64 {
	var miss mat.Dense
	miss.Sub(net.forward(x)[len(net)], y)
	return math.Pow(miss.Norm(2), 2) / float64(y.RawMatrix().Rows)
}

// backward computes the gradient of half the squared error, summed over the
// samples. It yields each layer as its gradient is done, the last layer first,
// and does not touch that gradient again.
func (net network) backward(x, y *mat.Dense) iter.Seq[*layer] {
	return func(yield func(*layer) bool) {
		activations := net.forward(x)
		delta := new(mat.Dense)
		delta.Sub(activations[len(net)], y)
		for i := len(net) - 1; i >= 0; i-- {
			l, input := net[i], activations[i]
			dWeights, dBiases := l.split(l.grads)
			dWeights.Mul(input.T(), delta)
			for col := range dBiases {
				dBiases[col] = mat.Sum(delta.ColView(col))
			}
			if !yield(l) || i == 0 {
				return
			}
			weights, _ := l.split(l.params)
			next := new(mat.Dense)
			next.Mul(delta, weights.T())
			next.Apply(func(row, col int, v float64) float64 { return v * (1 - math.Pow(input.At(row, col), 2)) }, next)
			delta = next
		}
	}
}

// descend takes one step against the gradient.
func (net network) descend(rate float64) {
	for _, l := range net {
		floats.AddScaled(l.params, -rate, l.grads)
	}
}

// dataset returns points of a smooth surface, the same ones on every rank.
func dataset(samples int) (x, y *mat.Dense) {
	random := rand.New(rand.NewPCG(1, 2))
	x, y = mat.NewDense(samples, 2, nil), mat.NewDense(samples, 1, nil)
	for i := range samples {
		u, v := 2*random.Float64()-1, 2*random.Float64()-1
		x.SetRow(i, []float64{u, v})
		y.Set(i, 0, math.Sin(2*u)+u*v)
	}
	return x, y
}
