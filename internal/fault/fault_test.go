package fault

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
)

func TestTextAndKinds(t *testing.T) {
	all := []error{ErrArgument, ErrMismatch, ErrPeerLost, ErrClosed, errors.ErrUnsupported, context.Canceled}
	for _, c := range []struct {
		err   error
		text  string
		kinds []error
	}{
		{Argument("root is %d, want 0 to %d", 4, 3), "root is 4, want 0 to 3: invalid argument", []error{ErrArgument}},
		{Argument("%s", "100%d"), "100%d: invalid argument", []error{ErrArgument}},
		{Unsupported("no %s", "GPU"), "no GPU: unsupported operation", []error{errors.ErrUnsupported}},
		{Worded("gone", ErrPeerLost, context.Canceled), "gone", []error{ErrPeerLost, context.Canceled}},
		{Worded("plain"), "plain", nil},
		{&RankError{Rank: 3, Err: ErrPeerLost}, "rank 3: peer lost", []error{ErrPeerLost}},
	} {
		if got := c.err.Error(); got != c.text {
			t.Errorf("text is %q, want %q", got, c.text)
		}
		for _, kind := range all {
			if got, want := errors.Is(c.err, kind), slices.Contains(c.kinds, kind); got != want {
				t.Errorf("errors.Is(%q, %q) = %v, want %v", c.err, kind, got, want)
			}
		}
	}
}

func TestRankErrorIsFoundThroughWrapping(t *testing.T) {
	err := fmt.Errorf("comm: %w", Worded("gone", ErrClosed, &RankError{Rank: 5, Err: ErrPeerLost}))
	if found, ok := errors.AsType[*RankError](err); !ok || found.Rank != 5 {
		t.Errorf("found %v, want rank 5", found)
	}
}
