//go:build race

package reduce

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/reduceop"
)

func init() { instrumented = true }

// Each case races on purpose, in a process of its own.
func TestRaceDetectorSeesAssembly(t *testing.T) {
	const variable = "GOCCL_TEST_RACE"
	raced, other := make([]byte, 256), make([]byte, 256)
	for name, call := range map[string]func(){
		"fold reads":  func() { Fold(buffer.Float32, reduceop.Sum, other, [][]byte{other, raced}) },
		"fold writes": func() { Fold(buffer.Float32, reduceop.Sum, raced, [][]byte{other, other}) },
		"copy reads":  func() { CopyStream(other, raced) },
		"copy writes": func() { CopyStream(raced, other) },
	} {
		switch os.Getenv(variable) {
		case name:
			var wg sync.WaitGroup
			wg.Go(call)
			wg.Go(func() { raced[128] = 1 })
			wg.Wait()
		case "":
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
			cmd.Env = append(os.Environ(), variable+"="+name, "GORACE=atexit_sleep_ms=0")
			if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "DATA RACE") {
				t.Errorf("%s: no race was reported: %v\n%s", name, err, out)
			}
		}
	}
}
