//go:build linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/goccl/goccl/internal/gpusim"
	"github.com/goccl/goccl/internal/testenv"
)

// TestBundle makes a bundle, and runs it where there is no program on PATH.
func TestBundle(t *testing.T) {
	testenv.NeedLong(t, "takes minutes")
	gpusim.New(t, gpusim.Config{})
	dir := t.TempDir()
	bundle := filepath.Join(dir, "bundle")
	if output, err := exec.CommandContext(t.Context(), "../../scripts/gpu-check", "-bundle", bundle).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for gpus, want := range map[string]string{
		"1": `(?s)SIMULATED.*skipped +bench all_reduce multimem.*passed +conformance, 2 ranks on 1 GPU.*anything between GPUs`,
		"4": `(?s)SIMULATED.*passed +example train.*passed +bench all_reduce multimem.*partial +test internal/engine/nccl [^\n]*1 skipped: needs 8 GPUs.*passed +test internal/engine/symmetric`,
	} {
		cmd := exec.CommandContext(t.Context(), bundle, "-simulate", gpus, "-o", gpus)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir}
		output, err := cmd.CombinedOutput()
		report, _ := os.ReadFile(filepath.Join(dir, gpus, "report.txt"))
		if err != nil || !regexp.MustCompile(want).Match(report) {
			t.Errorf("with %s GPUs: %v; want a report that matches %s:\n%s", gpus, err, want, output)
		}
	}
}
