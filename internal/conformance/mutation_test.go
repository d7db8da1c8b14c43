package conformance

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccl/goccl/internal/gpusim"
	"github.com/goccl/goccl/internal/testenv"
)

// TestSuiteCatchesBrokenEngines builds this package's tests with one line of the nccl engine spoilt.
func TestSuiteCatchesBrokenEngines(t *testing.T) {
	if os.Getenv("GOCCL_TEST_LONG") != "1" {
		t.Skip("builds the tests twice more; set GOCCL_TEST_LONG=1")
	}
	gpusim.Current(t)
	tool, err := exec.LookPath("go")
	if err != nil {
		testenv.Missing(t, "the go command: %v", err)
	}
	for name, m := range map[string]struct{ file, good, bad, test, symptom string }{
		"no event wait":     {"run.go", "range call.After() {", "range call.After()[:0] {", "TestNCCLProcesses", "conformance: streams"},
		"no thread pinning": {"thread.go", "runtime.LockOSThread()", "runtime.Gosched()", "TestOldestNCCL", "thread"},
	} {
		t.Run(name, func(t *testing.T) {
			original, err := filepath.Abs(filepath.Join("..", "engine", "nccl", m.file))
			if err != nil {
				t.Fatal(err)
			}
			source, err := os.ReadFile(original)
			if err != nil || !strings.Contains(string(source), m.good) {
				t.Fatalf("%s has no %q to spoil: %v", original, m.good, err)
			}
			dir := t.TempDir()
			spoilt, overlay := filepath.Join(dir, m.file), filepath.Join(dir, "overlay.json")
			mapping, _ := json.Marshal(map[string]map[string]string{"Replace": {original: spoilt}})
			for path, text := range map[string]string{spoilt: strings.ReplaceAll(string(source), m.good, m.bad), overlay: string(mapping)} {
				if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			// A simulator of its own takes the violations.
			sim := gpusim.New(t, gpusim.Config{Fabrics: []int{0, 0}})
			defer sim.Violations()
			cmd := exec.CommandContext(t.Context(), tool, "test", "-overlay", overlay, "-count=1", "-short", "-failfast", "-run", m.test)
			cmd.Env = append(append(os.Environ(), sim.Env()...), "GOCCL_TEST_LONG=")
			if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), "--- FAIL") || !strings.Contains(string(output), m.symptom) {
				t.Errorf("got %v, want a failure about %q; the output:\n%s", err, m.symptom, output)
			}
		})
	}
}
