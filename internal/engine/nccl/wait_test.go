package nccl

import (
	"errors"
	"testing"
	"time"

	"github.com/goccl/goccl/internal/engine"
)

// expiring is a call that gives up at a deadline.
type expiring struct {
	engine.Call
	deadline time.Time
}

var errExpired = errors.New("expired")

func (c expiring) Poll(engine.Awaited) error {
	if time.Now().After(c.deadline) {
		return errExpired
	}
	return nil
}

func TestLongWaitsSeldomWake(t *testing.T) {
	late := time.Now().Add(400 * time.Millisecond)
	asked := 0
	err := new(Engine).until(t.Context(), expiring{deadline: late.Add(400 * time.Millisecond)}, func() (bool, error) {
		if time.Now().After(late) {
			asked++
		}
		return false, nil
	})
	if !errors.Is(err, errExpired) || asked > 25 {
		t.Errorf("the wait ended with %v after %d questions in its last 400 ms, want %v after at most 25", err, asked, errExpired)
	}
}
