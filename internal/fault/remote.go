package fault

import (
	"slices"
	"strings"
)

// An error crosses between ranks as its text, followed by the texts of the
// innermost errors that it wraps.
const (
	separator = "\x00"
	maxText   = 4 << 10 // bytes of the text; the rest is cut
	maxLeaves = 8
	maxLeaf   = 256 // bytes; a longer text is no sentinel's
)

// Flatten returns err in a form that another rank can [Restore].
func Flatten(err error) string {
	text := strings.ReplaceAll(err.Error(), separator, " ")
	if len(text) > maxText {
		text = strings.ToValidUTF8(text[:maxText], "") + "..."
	}
	return strings.Join(appendLeaves([]string{text}, err), separator)
}

func appendLeaves(texts []string, err error) []string {
	switch e := err.(type) { //nolint:errorlint // this is the walk that errors.As makes
	case nil:
		return texts
	case *remote:
		return append(texts, e.leaves[:min(len(e.leaves), maxLeaves+1-len(texts))]...)
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return appendLeaves(texts, inner)
		}
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			texts = appendLeaves(texts, inner)
		}
		return texts
	}
	if text := err.Error(); len(texts) <= maxLeaves && len(text) <= maxLeaf && !strings.Contains(text, separator) {
		texts = append(texts, text)
	}
	return texts
}

// Restore returns another rank's error. It reads as the original, and errors.Is
// finds in it any sentinel with the text of one that the original wrapped.
func Restore(flat string) error {
	parts := strings.Split(flat, separator)
	return &remote{parts[0], parts[1:]}
}

type remote struct {
	text   string
	leaves []string
}

func (e *remote) Error() string        { return e.text }
func (e *remote) Is(target error) bool { return slices.Contains(e.leaves, target.Error()) }
