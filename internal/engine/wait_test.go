package engine

import (
	"errors"
	"testing"
	"time"
)

// expiring is a call that gives up at a deadline.
type expiring struct {
	Call
	deadline time.Time
}

var errExpired = errors.New("expired")

func (c expiring) Poll(Awaited) error {
	if time.Now().After(c.deadline) {
		return errExpired
	}
	return nil
}

func TestLongWaitsSeldomWake(t *testing.T) {
	late := time.Now().Add(400 * time.Millisecond)
	asked := 0
	err := Waiter{Call: expiring{deadline: late.Add(400 * time.Millisecond)}}.Until(t.Context(), func() (bool, error) {
		if time.Now().After(late) {
			asked++
		}
		return false, nil
	})
	if !errors.Is(err, errExpired) || asked > 25 {
		t.Errorf("the wait ended with %v after %d questions in its last 400 ms, want %v after at most 25", err, asked, errExpired)
	}
}
