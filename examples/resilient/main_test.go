//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestSurvivorsFinishUnderKeepGoing(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("it needs the go command")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	dir := t.TempDir()
	if out, err := exec.CommandContext(ctx, "go", "build", "-o", dir, ".", "../../cmd/goccl").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	cmd := exec.CommandContext(ctx, dir+"/goccl", "run", "-n", "4", "-keep-going", dir+"/resilient", "-code", "7")
	cmd.Env = append(os.Environ(), "GOCCL_BACKEND=shm")
	out, err := cmd.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 {
		t.Errorf("got %v, want the dead rank's exit code, 7", err)
	}
	for rank := 1; rank < 4; rank++ {
		if want := fmt.Sprintf("rank %d finished 5 steps with ranks [1 2 3]", rank); !strings.Contains(string(out), want) {
			t.Errorf("want %q in:\n%s", want, out)
		}
	}
}
