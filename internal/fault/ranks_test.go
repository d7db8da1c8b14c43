package fault

import (
	"slices"
	"testing"
)

func TestRanks(t *testing.T) {
	for want, ranks := range map[string][]int{
		"no rank":                         nil,
		"rank 3":                          {3},
		"ranks 1, 2":                      {2, 1},
		"ranks 0-2, 5":                    {5, 0, 2, 1},
		"ranks 0, 2-4, 6, 7, 9-12":        {0, 2, 3, 4, 6, 7, 9, 10, 11, 12},
		"ranks 0, 2, 4, 6, 8, 10, 12, 14": {0, 2, 4, 6, 8, 10, 12, 14},
		"ranks 0, 2, 4, 6, 8, 10, 12, 14-16 and 3 more": {0, 2, 4, 6, 8, 10, 12, 14, 15, 16, 18, 19, 20},
	} {
		given := slices.Clone(ranks)
		if got := Ranks(given); got != want {
			t.Errorf("Ranks(%v) = %q, want %q", ranks, got, want)
		}
		if !slices.Equal(given, ranks) {
			t.Errorf("Ranks(%v) changed its argument to %v", ranks, given)
		}
	}
}
