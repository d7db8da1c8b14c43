package main

import (
	"context"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/goccl/goccl/internal/spawn"
)

// TestMain lets tests start their own executable as the goccl command.
func TestMain(m *testing.M) {
	if os.Getenv("GOCCL_TEST_MAIN") == "1" {
		main()
		return
	}
	m.Run()
}

func parseRun(t *testing.T, line string) (job spawn.Job, err error) {
	root := rootCommand()
	root.Command("run").Action = func(_ context.Context, cmd *cli.Command) error {
		job, err = runJob(cmd)
		return err
	}
	err = root.Run(t.Context(), strings.Fields("goccl run "+line))
	return job, err
}

func TestRunFlagSpellings(t *testing.T) {
	want := spawn.Job{
		Program: "prog", Args: []string{"x"}, Ranks: 4, Nodes: 1, Machines: 9, Machine: 8, MasterAddr: "n0", MasterPort: 80,
		KeepGoing: true, Grace: 5 * time.Second, JoinTimeout: 10 * time.Minute,
	}
	for _, line := range []string{
		"-n 4 -nnodes 9 -node-rank 08 -master-addr n0 -master-port 80 -keep-going prog x",
		"--nproc_per_node=4 --nnodes=9 --node_rank=8 --master_addr=n0 --master_port=80 --keep-going --no-python prog x",
		"--nproc-per-node 4 --nnodes 9 --node-rank 8 --master-addr n0 --master-port 80 --keep-going -- prog x",
	} {
		if got, err := parseRun(t, line); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", line, got, err)
		}
	}
	if got, err := parseRun(t, "-nodes 2 -nproc-per-node 3 prog"); err != nil || got.Ranks != 6 {
		t.Errorf("2 nodes of 3 have %d ranks, %v", got.Ranks, err)
	}
}

func TestRunLeavesTheProgramsArguments(t *testing.T) {
	for _, args := range []string{"", "-n 3", "-h", "--help x", "--", "-- -n 3", "-- -- x", "a -- b", "help", "-"} {
		for _, before := range []string{"-n 2 help ", "-n 2 -- help "} {
			got, err := parseRun(t, before+args)
			if err != nil || got.Program != "help" || got.Ranks != 2 || strings.Join(got.Args, " ") != args {
				t.Errorf("%s%s: got %+v, %v", before, args, got, err)
			}
		}
	}
}

func TestRunBadUsage(t *testing.T) {
	for line, want := range map[string]string{
		"-x prog":                     "-x (see goccl run -h)",
		"-n many prog":                `"many"`,
		"-nodes 0 prog":               "-nodes is 0",
		"-grace 0s prog":              "-grace is 0s",
		"-standalone -nnodes 2 prog":  "want 1 with -standalone",
		"-n 3 -nproc-per-node 2 prog": "-n is 3, want 2",
	} {
		if _, err := parseRun(t, line); exitCode(err) != 2 || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want code 2 and %q", line, err, want)
		}
	}
}
