package bind

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Checks returns C that compiles against the real headers of a release, such as
// "12.9", only if they agree with every declaration that the release should have.
// It also returns the symbols that the release's library must export.
func (l *Library) Checks(release string) (source []byte, symbols []string, err error) {
	m, err := l.parse()
	if err != nil {
		return nil, nil, err
	}
	var t text
	t.line("#define QUOTED(x) #x\n#define EXPANDED(x) QUOTED(x)")
	for _, name := range l.Defines {
		t.line("#define %s", name)
	}
	for _, header := range append([]string{"stddef.h", "stdint.h"}, l.Headers...) {
		t.line("#include <%s>", header)
	}
	assert := func(what, format string, args ...any) {
		t.line("_Static_assert(%s, %q);", fmt.Sprintf(format, args...), what+" differs from the header")
	}
	for _, typ := range l.Types {
		if has(release, typ.Since) {
			assert("the size of "+typ.C, "sizeof(%s) == %d", typ.C, scalars[typ.Go].size)
			// Classes 1 to 5 are integers, enums and pointers; 8 is floats.
			assert("the kind of "+typ.C, "(__builtin_classify_type(*(%s *)0) <= 5) == %d", typ.C, cBool(!strings.HasPrefix(typ.Go, "float")))
		}
	}
	for _, r := range m.records {
		assert("the size of "+r.C, "sizeof(%s) == %d || (%d && sizeof(%[1]s) > %[2]d)", r.C, r.size, cBool(r.Grows))
		assert("the alignment of "+r.C, "_Alignof(%s) == %d", r.C, r.align)
		for _, f := range r.fields {
			if f.name != "_" {
				assert("the offset of "+r.C+"."+f.name, "offsetof(%s, %s) == %d", r.C, f.name, f.offset)
				assert("the type of "+r.C+"."+f.name, "__builtin_types_compatible_p(__typeof__(((%s *)0)->%s), %s)", r.C, f.name, f.c)
			}
		}
	}
	for _, f := range m.funcs {
		if !has(release, f.Since) {
			continue
		}
		symbols = append(symbols, f.symbol)
		declared := f.Typedef
		if declared == "" {
			declared = "__typeof__(&" + f.symbol + ")"
			// Where a macro renames a function, the bare symbol has an older ABI.
			t.line(`_Static_assert(!__builtin_strcmp(EXPANDED(%s), "%[1]s"), "the header renames %[1]s: bind the versioned symbol");`, f.symbol)
		}
		assert("the prototype of "+f.symbol, "__builtin_types_compatible_p(%s, %s)", declared, f.pointerType())
	}
	// The optimizer decides these, as not every value is a constant expression to C.
	t.line("void check_constants(void) {")
	for i, c := range l.Consts {
		if has(release, c.Since) {
			t.line("extern void wrong%d(void) __attribute__((error(%q)));", i, "the value of "+c.C+" differs from the header")
			t.line("if ((long long)(%s) != %dLL) wrong%d();", c.C, c.Value, i)
		}
	}
	t.line("}")
	return t.Bytes(), symbols, nil
}

func (f function) pointerType() string {
	var types []string
	for _, p := range f.params {
		types = append(types, p.c)
	}
	return fmt.Sprintf("%s (*)(%s)", f.result.c, cmp.Or(strings.Join(types, ", "), "void"))
}

func cBool(b bool) int {
	if b {
		return 1
	}
	return 0
}

// has reports whether release is since or later. Both are dotted numbers.
func has(release, since string) bool {
	numbers := func(version string) (n []int) {
		for part := range strings.SplitSeq(version, ".") {
			v, _ := strconv.Atoi(part)
			n = append(n, v)
		}
		return n
	}
	return slices.Compare(numbers(release), numbers(since)) >= 0
}
