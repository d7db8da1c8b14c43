package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/internal/perf"
)

// As in method.h.
const (
	minBatchTime = 30 * time.Millisecond
	minCalls     = 4
)

// What a worker measures.
const (
	plain     = "plain"
	symmetric = "symmetric"
	blocking  = "blocking" // plain, but on a GPU it waits for each call
	copying   = "copy"     // no collective: every rank copies the bytes once
	starting  = "init"
)

// work is one rank of goccl's contender.
func work(ctx context.Context, mode string, cases []string) error {
	began := time.Now()
	world, err := group.Init(ctx, nil)
	if err != nil {
		return err
	}
	defer world.Close()
	c, took := world.Global(), time.Since(began)
	for _, text := range cases {
		var micros float64
		if mode == starting {
			took, err = perf.Slowest(ctx, c, took)
			micros = float64(took.Microseconds())
		} else {
			micros, err = measure(ctx, c, mode, text)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", text, err)
		}
		if c.Rank() == 0 {
			fmt.Printf("time %s %.6g\n", text, micros)
		}
	}
	return nil
}

func caseName(k perf.Collective, t buffer.DType, bytes int) string {
	return fmt.Sprintf("%v:%v:%d", k, t, bytes)
}

func parseCase(text string) (spec perf.Spec, err error) {
	name, rest, _ := strings.Cut(text, ":")
	dtype, size, _ := strings.Cut(rest, ":")
	for spec.Type = buffer.Bool; spec.Type.String() != dtype; spec.Type++ {
		if spec.Type.Size() == 0 {
			return spec, fmt.Errorf("there is no type %q", dtype)
		}
	}
	if spec.Collective, err = perf.ParseCollective(name); err == nil {
		spec.Bytes, err = strconv.Atoi(size)
	}
	return spec, err
}

func measure(ctx context.Context, c *comm.Communicator, mode, text string) (float64, error) {
	spec, err := parseCase(text)
	if err != nil {
		return 0, err
	}
	if mode == copying {
		from, to := []byte(strings.Repeat("x", spec.Bytes)), make([]byte, spec.Bytes)
		return batches(ctx, c, func(_ context.Context, calls int) (time.Duration, error) {
			start := time.Now()
			for range calls {
				copy(to, from)
			}
			return time.Since(start), nil
		})
	}
	spec.Blocking = mode == blocking
	rig, err := perf.NewRig(ctx, c, perf.Memory{Bytes: perf.Room(spec.Bytes, 1), Symmetric: mode == symmetric})
	if err != nil {
		return 0, err
	}
	defer rig.Close()
	k := rig.Case(spec)
	if err := k.Fill(ctx); err != nil {
		return 0, err
	}
	micros, err := batches(ctx, c, k.Time)
	if err != nil {
		return 0, err
	}
	wrong, err := k.Wrong(ctx)
	if wrong > 0 {
		err = fmt.Errorf("%d elements are wrong", wrong)
	}
	return micros, err
}

// batches returns the microseconds for each call, by the method of method.h.
func batches(ctx context.Context, c *comm.Communicator, run func(context.Context, int) (time.Duration, error)) (float64, error) {
	var err error
	batch := func(calls int) (d time.Duration) {
		if err == nil {
			err = c.Barrier(ctx)
		}
		if err == nil {
			d, err = run(ctx, calls)
		}
		if err == nil {
			d, err = perf.Slowest(ctx, c, d)
		}
		return d
	}
	calls := minCalls
	for batch(1); batch(calls) < minBatchTime && err == nil; {
		calls *= 2
	}
	return float64(batch(calls).Nanoseconds()) / 1e3 / float64(calls), err
}
