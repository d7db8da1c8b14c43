package fault

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestRestoreKeepsTextAndKindsOverTwoHops(t *testing.T) {
	err := fmt.Errorf("step 7: %w", errors.Join(&RankError{Rank: 2, Err: ErrPeerLost}, context.DeadlineExceeded))
	for hop := range 2 {
		sent := fmt.Errorf("hop %d: %w", hop, err)
		err = Restore(Flatten(sent))
		if err.Error() != sent.Error() {
			t.Errorf("text is %q, want %q", err, sent)
		}
		if !errors.Is(err, ErrPeerLost) || !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrClosed) {
			t.Errorf("hop %d: want ErrPeerLost and DeadlineExceeded, and not ErrClosed", hop)
		}
	}
}

func TestSeparatorInTextMakesNoKind(t *testing.T) {
	if err := Restore(Flatten(errors.New("file" + separator + "closed"))); errors.Is(err, ErrClosed) {
		t.Errorf("%q matches ErrClosed", err)
	}
}

func TestFlattenIsBounded(t *testing.T) {
	errs := []error{ErrMismatch}
	for i := range 1000 {
		errs = append(errs, errors.New(strings.Repeat("€", i)))
	}
	flat := Flatten(errors.Join(errs...))
	if len(flat) > 8<<10 || !utf8.ValidString(flat) || !errors.Is(Restore(flat), ErrMismatch) {
		t.Errorf("got %d bytes, want at most 8 KiB of UTF-8 that still match ErrMismatch", len(flat))
	}
}
