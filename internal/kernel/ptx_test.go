//go:build linux

package kernel

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/goccl/goccl/internal/testenv"
)

func TestPTXIsCurrent(t *testing.T) {
	testenv.Prefix(t, "nvcc")
	dir := t.TempDir()
	if out, err := exec.Command("../../scripts/build-ptx", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, embedded := range map[string]string{"sm_80.ptx": ptx80, "sm_90.ptx": ptx90} {
		built, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		if string(built) != embedded {
			t.Errorf("%s is out of date: run scripts/build-ptx", name)
		}
		if !strings.Contains(embedded, "\n.version 8.4\n") {
			t.Errorf("%s is not ISA 8.4, the newest that driver r550 loads", name)
		}
	}
}

func TestPTXAssembles(t *testing.T) {
	ptxas := filepath.Join(testenv.Prefix(t, "cuda12"), "bin", "ptxas")
	for _, c := range []struct {
		arch, file string
		kernels    int
	}{{"sm_80", "sm_80.ptx", 5}, {"sm_90", "sm_90.ptx", 7}, {"sm_100", "sm_90.ptx", 7}} {
		out, err := exec.Command(ptxas, "-v", "--warning-as-error", "-arch", c.arch, "-o", filepath.Join(t.TempDir(), "cubin"), c.file).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", c.arch, err, out)
		}
		if n := strings.Count(string(out), " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"); n != c.kernels {
			t.Errorf("%s: %d kernels without spills, want %d\n%s", c.arch, n, c.kernels, out)
		}
		for _, m := range regexp.MustCompile(`Used (\d+) registers`).FindAllStringSubmatch(string(out), -1) {
			if n, _ := strconv.Atoi(m[1]); 2*maxThreads*n > 64<<10 {
				t.Errorf("%s: with %d registers two blocks do not fit on a multiprocessor", c.arch, n)
			}
		}
	}
}

func TestPTXNeverTraps(t *testing.T) {
	if strings.Contains(ptx80+ptx90, "trap") {
		t.Error("a trap would poison the CUDA context")
	}
}
