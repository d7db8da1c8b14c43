package main

import (
	"context"
	"math"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/spawn"
)

func runCommand() *cli.Command {
	const machines = "across machines"
	decimal := cli.IntegerConfig{Base: 10} // -node-rank 08, cut from a host name, is eight
	return &cli.Command{
		Name:      "run",
		Usage:     "start a program on several ranks",
		ArgsUsage: "PROGRAM [ARG...]",
		Description: "PROGRAM is an executable, or a Go package directory, which is built once.\n" +
			"Everything after it goes to the program. Flags take one dash or two, and torchrun's take _ for -.",
		StopOnNthArg:    new(1),
		HideHelpCommand: true, // a program may be called help
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "n", Aliases: []string{"np"}, Value: 1, Config: decimal, Usage: "start `N` ranks on this machine"},
			&cli.IntFlag{Name: "nodes", Value: 1, Config: decimal, Usage: "split them into `K` nodes on this machine"},
			&cli.BoolFlag{Name: "keep-going", Usage: "leave the others running when a rank fails"},
			&cli.BoolFlag{Name: "bind", Usage: "bind each rank to cores of its own"},
			&cli.DurationFlag{Name: "grace", Value: spawn.DefaultGrace, Usage: "`TIME` that ranks get to stop before they are killed"},

			&cli.IntFlag{Category: machines, Name: "nnodes", Value: 1, Config: decimal, Usage: "the job has `N` machines, each with its own goccl run"},
			&cli.IntFlag{Category: machines, Name: "node-rank", Aliases: []string{"node_rank"}, Config: decimal, Usage: "this machine's `INDEX`"},
			&cli.IntFlag{Category: machines, Name: "nproc-per-node", Aliases: []string{"nproc_per_node"}, Config: decimal, HideDefault: true, Usage: "start `N` ranks for each node, in place of -n"},
			&cli.StringFlag{Category: machines, Name: "master-addr", Aliases: []string{"master_addr"}, Usage: "machine 0's `HOST` name or address"},
			&cli.IntFlag{Category: machines, Name: "master-port", Aliases: []string{"master_port"}, Config: decimal, DefaultText: "29500, or a free one on one machine", Usage: "the store's `PORT`"},
			&cli.DurationFlag{Category: machines, Name: "join-timeout", Value: spawn.DefaultJoinTimeout, Usage: "`TIME` to wait for the other machines"},

			// These ask torchrun for what goccl run does anyway.
			&cli.BoolFlag{Name: "standalone", Hidden: true},
			&cli.BoolFlag{Name: "no-python", Aliases: []string{"no_python"}, Hidden: true},
		},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			job, err := runJob(cmd)
			if err != nil {
				return err
			}
			return spawn.Run(ctx, job, spawn.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr})
		},
	}
}

// runJob turns the command line into a job, which spawn checks.
func runJob(cmd *cli.Command) (spawn.Job, error) {
	job := spawn.Job{
		Program:     cmd.Args().First(),
		Args:        programArgs(cmd),
		Ranks:       cmd.Int("n"),
		Nodes:       cmd.Int("nodes"),
		Machines:    cmd.Int("nnodes"),
		Machine:     cmd.Int("node-rank"),
		MasterAddr:  cmd.String("master-addr"),
		MasterPort:  cmd.Int("master-port"),
		JoinTimeout: cmd.Duration("join-timeout"),
		KeepGoing:   cmd.Bool("keep-going"),
		Bind:        cmd.Bool("bind"),
		Grace:       cmd.Duration("grace"),
	}
	// To spawn, zero means the default.
	for _, name := range []string{"nodes", "nnodes", "nproc-per-node"} {
		if n := cmd.Int(name); cmd.IsSet(name) && (n < 1 || n > math.MaxInt32) {
			return job, fault.Argument("-%s is %d, want a count from 1", name, n)
		}
	}
	for _, name := range []string{"grace", "join-timeout"} {
		if d := cmd.Duration(name); d <= 0 {
			return job, fault.Argument("-%s is %v, want more than 0", name, d)
		}
	}
	if cmd.Bool("standalone") && job.Machines > 1 {
		return job, fault.Argument("-nnodes is %d, want 1 with -standalone", job.Machines)
	}
	if cmd.IsSet("nproc-per-node") {
		ranks := cmd.Int("nproc-per-node") * job.Nodes
		if cmd.IsSet("n") && job.Ranks != ranks {
			return job, fault.Argument("-n is %d, want %d, the ranks that -nproc-per-node puts on this machine", job.Ranks, ranks)
		}
		job.Ranks = ranks
	}
	return job, nil
}

// programArgs returns what follows PROGRAM. The parser drops a "--" that comes
// right after it, though that is the program's.
func programArgs(cmd *cli.Command) []string {
	args, typed := cmd.Args().Tail(), cmd.Root().Args().Slice()
	if i := len(typed) - len(args) - 1; cmd.Args().Present() && typed[i] == "--" {
		return typed[i:]
	}
	return args
}
