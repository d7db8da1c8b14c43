//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"
)

// sharesGPU reports whether the ranks of a job must all be on the one GPU.
func (c *checker) sharesGPU() bool { return c.gpus() == 1 }

// ranks is the size of the largest job on nccl.
func (c *checker) ranks() int { return max(c.gpus(), 2) }

// sharing returns what lets NCCL put two ranks on one GPU: its own switch from
// 2.30, and before that a host id for each rank, which makes them use the network.
func (c *checker) sharing() (name, assignments string) {
	var major, minor int
	if _, err := fmt.Sscanf(c.machine.NCCL.Version, "%d.%d", &major, &minor); err == nil && major*100+minor >= 230 {
		return "NCCL_MULTI_RANK_GPU_ENABLE", "NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_MAX_CTAS=2 NCCL_NVLS_ENABLE=0"
	}
	return "NCCL_HOSTID", "NCCL_HOSTID=gpu-check-$RANK NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1"
}

// job is a step that runs program on nccl, and fails if that cannot be had.
func (c *checker) job(name string, flags, program []string) *step {
	if c.sharesGPU() {
		_, assignments := c.sharing()
		program = append([]string{"/bin/sh", "-c", "export " + assignments + `; exec "$@"`, "sh"}, program...)
	}
	s := &step{
		name: name, limit: 40 * time.Second, env: []string{"GOCCL_BACKEND=nccl"},
		command: slices.Concat([]string{c.kit.goccl(), "run"}, flags, program),
	}
	if c.machine.NCCL.Error != "" {
		s.skip = "there is no NCCL"
	}
	return s
}

func (c *checker) exampleStep(e example) *step {
	program := append([]string{c.kit.program(e.Name)}, e.Args...)
	ranks := min(e.Ranks, c.ranks())
	nodes := min(e.Nodes, ranks)
	flags := append([]string{"-n", fmt.Sprint(ranks), "-nodes", fmt.Sprint(nodes)}, e.Flags...)
	if nodes > 1 && !c.sharesGPU() {
		// The nodes are all on this machine, where local ranks would meet on the same GPUs.
		program = append([]string{"/bin/sh", "-c", `shift "$RANK"; export CUDA_VISIBLE_DEVICES=$1; shift $((` +
			fmt.Sprint(c.gpus()) + ` - RANK)); exec "$@"`, "sh"}, append(c.uuids(), program...)...)
	}
	s := c.job("example "+e.Name, flags, program)
	if e.Alone {
		s.command, ranks = program, c.gpus()
	}
	s.quiet = c.simulated
	s.judge = func(output string, err error) result {
		r := byExit(output, err)
		if err == nil {
			r.detail = plural(ranks, "rank")
		}
		return r
	}
	return s
}

func (c *checker) uuids() (uuids []string) {
	for _, gpu := range c.machine.Visible() {
		uuids = append(uuids, gpu.UUID)
	}
	return uuids
}

// sharedConformance is the only test of collectives between ranks on NCCL that a single GPU allows.
func (c *checker) sharedConformance() *step {
	s := c.job("conformance, 2 ranks on 1 GPU", []string{"-n", "2"}, []string{c.kit.program(conformName)})
	s.limit = 2 * time.Minute
	return s
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
