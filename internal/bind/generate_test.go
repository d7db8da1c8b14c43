package bind

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestStructLayout(t *testing.T) {
	table := Library{Structs: []Struct{
		{C: "inner_t", Go: "Inner", Fields: []string{"char tag", "short n"}},
		{C: "outer_t", Go: "Outer", Fields: []string{
			"char tag", "inner_t pair[2]", "int (*call)(void *, size_t)", "pad 3", "int src.mem_type", "const char *name", "float x",
		}},
	}}
	m, err := table.parse()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, f := range m.records[1].fields {
		got = append(got, fmt.Sprint(f.offset, " ", exported(f.name), " ", f.goType))
	}
	want := []string{"0 Tag byte", "2 Pair [2]Inner", "16 Call uintptr", "24 _ [3]byte", "28 SrcMemType int32", "32 Name uintptr", "40 X float32"}
	if size := m.records[1].size; !slices.Equal(got, want) || size != 48 {
		t.Errorf("got %q in %d bytes, want %q in 48", got, size, want)
	}
}

func TestFaultyTablesAreRefused(t *testing.T) {
	point := []Struct{{C: "point", Go: "Point", Fields: []string{"float x"}}}
	for want, table := range map[string]Library{
		`lacks the type "thing"`: {Funcs: []Func{{Decl: "int f(thing *x)"}}},
		"want a prototype":       {Funcs: []Func{{Decl: "int f"}}},
		"holds floats":           {Structs: point, Funcs: []Func{{Decl: "int f(point p)"}}},
		"cannot return":          {Structs: point, Funcs: []Func{{Decl: "point f(void)"}}},
		"want a sized Go number": {Types: []Type{{C: "thing", Go: "int"}}},
	} {
		if _, err := table.Generate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReleasesCompareAsNumbers(t *testing.T) {
	for _, c := range []struct {
		release, since string
		want           bool
	}{{"2.22.3", "", true}, {"2.22.3", "2.22", true}, {"2.28.3", "2.28.7", false}, {"2.9.9", "2.18", false}, {"13.0", "12.4", true}} {
		if got := has(c.release, c.since); got != c.want {
			t.Errorf("has(%q, %q) = %v", c.release, c.since, got)
		}
	}
}
