package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/goccl/goccl/internal/units"
)

// column is a figure for each size.
type column struct {
	name   string
	values []float64
	unit   string
}

// figure keeps three significant digits, and all before the point.
func figure(v float64) string {
	return strconv.FormatFloat(v, 'f', min(max(2-int(math.Floor(math.Log10(v))), 0), 3), 64)
}

// printTable prints a Markdown table.
func printTable(title string, sizes []int, columns ...column) {
	fmt.Printf("\n%s\n\n| size |", title)
	for _, col := range columns {
		fmt.Printf(" %s |", col.name)
	}
	fmt.Printf("\n|%s\n", strings.Repeat("---:|", len(columns)+1))
	for i, size := range sizes {
		fmt.Printf("| %s |", units.FormatBytes(size))
		for _, col := range columns {
			fmt.Printf(" %s%s |", figure(col.values[i]), col.unit)
		}
		fmt.Println()
	}
	fmt.Println()
}

func printVersions(contenders ...*contender) {
	for _, c := range contenders {
		fmt.Printf("- %s is %s\n", c.name, c.version)
	}
}

func (s *session) atLeast(what string, got, want float64) {
	s.target(what, got, "at least", want, got >= want)
}
func (s *session) atMost(what string, got, want float64) {
	s.target(what, got, "at most", want, got <= want)
}

func (s *session) target(what string, got float64, relation string, want float64, met bool) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
		s.missed++
	}
	fmt.Printf("- %s: %s (target: %s %g) %s\n", what, figure(got), relation, want, verdict)
}
