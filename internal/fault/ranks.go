package fault

import (
	"fmt"
	"slices"
	"strings"
)

// maxRuns keeps a list of scattered ranks to one line.
const maxRuns = 8

// Ranks words a set of ranks compactly: "rank 3", "ranks 0-2, 5".
func Ranks(ranks []int) string {
	switch len(ranks) {
	case 0:
		return "no rank"
	case 1:
		return fmt.Sprintf("rank %d", ranks[0])
	}
	ranks = slices.Sorted(slices.Values(ranks))
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		if n < 3 {
			runs, ranks = append(runs, fmt.Sprint(ranks[0])), ranks[1:]
			continue
		}
		runs, ranks = append(runs, fmt.Sprintf("%d-%d", ranks[0], ranks[n-1])), ranks[n:]
	}
	text := "ranks " + strings.Join(runs, ", ")
	if len(ranks) > 0 {
		text += fmt.Sprintf(" and %d more", len(ranks))
	}
	return text
}
