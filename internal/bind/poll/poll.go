// Package poll waits for C libraries in ways that a context can end.
package poll

import (
	"context"
	"time"
)

const (
	spinFor  = 200 * time.Microsecond // most GPU work ends sooner than a pause would
	maxSleep = time.Millisecond
)

// Until calls done until it reports true or fails, or ctx ends. It asks at
// least once, so what has finished counts even if ctx has ended.
func Until(ctx context.Context, done func() (bool, error)) error {
	var start time.Time
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if start.IsZero() {
			start = time.Now()
		}
		// Each pause adds at most a sixteenth to the wait.
		switch waited := time.Since(start); {
		case waited/16 >= maxSleep:
			time.Sleep(maxSleep)
		case waited > spinFor:
			pause(waited / 16)
		}
	}
}

// Detached makes a call that may block and cannot be interrupted, on a
// goroutine of its own. If ctx ends first it returns, and should the call
// succeed after all, undo runs. undo may be nil.
func Detached(ctx context.Context, call func() error, undo func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if ctx.Done() == nil {
		return call()
	}
	result, abandoned := make(chan error), make(chan struct{})
	go func() {
		err := call()
		select {
		case result <- err:
		case <-abandoned:
			if err == nil && undo != nil {
				undo()
			}
		}
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		close(abandoned)
		return ctx.Err()
	}
}
