package bind

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// scalar is a type that travels in a register.
type scalar struct {
	c    string // its spelling in shims, which see no real header
	size int
}

var scalars = map[string]scalar{
	"int8": {"int8_t", 1}, "byte": {"uint8_t", 1}, "int16": {"int16_t", 2}, "uint16": {"uint16_t", 2},
	"int32": {"int32_t", 4}, "uint32": {"uint32_t", 4}, "int64": {"int64_t", 8}, "uint64": {"uint64_t", 8},
	"uintptr": {"uintptr_t", 8}, "float32": {"float", 4}, "float64": {"double", 8},
}

var builtins = map[string]string{
	"char": "byte", "unsigned char": "byte", "uint8_t": "byte", "int8_t": "int8",
	"short": "int16", "int16_t": "int16", "unsigned short": "uint16", "uint16_t": "uint16",
	"int": "int32", "int32_t": "int32", "unsigned": "uint32", "unsigned int": "uint32", "uint32_t": "uint32",
	"long": "int64", "long long": "int64", "int64_t": "int64",
	"unsigned long": "uint64", "unsigned long long": "uint64", "uint64_t": "uint64", "size_t": "uint64",
	"float": "float32", "double": "float64",
}

// variable is a parameter, a result or a field.
type variable struct {
	name    string
	c       string  // its type as the real header spells it
	goType  string  // empty for void
	pointer bool    // Go passes a pointer
	record  *record // a struct by value
	size    int
	align   int
	offset  int // of a field
}

type record struct {
	Struct
	fields      []variable
	size, align int
	floats      bool
}

type function struct {
	Func
	symbol, goName string
	result         variable
	params         []variable
}

// model is a table, parsed.
type model struct {
	*Library
	goTypes map[string]string
	records []*record
	funcs   []function
}

func (l *Library) parse() (*model, error) {
	m := &model{Library: l, goTypes: map[string]string{}}
	for _, t := range l.Types {
		if _, ok := scalars[t.Go]; !ok {
			return nil, fmt.Errorf("bind: %s is a %q, want a sized Go number", t.C, t.Go)
		}
		m.goTypes[t.C] = t.Go
	}
	for _, s := range l.Structs {
		r, err := m.parseStruct(s)
		if err != nil {
			return nil, fmt.Errorf("bind: %s: %w", s.C, err)
		}
		m.records = append(m.records, r)
	}
	for _, f := range l.Funcs {
		parsed, err := m.parseFunc(f)
		if err != nil {
			return nil, fmt.Errorf("bind: %s: %w", f.Decl, err)
		}
		m.funcs = append(m.funcs, parsed)
	}
	return m, nil
}

var (
	declaration = regexp.MustCompile(`^(host )?((?:const )?([\w ]+?) ?(\**)) ?\b([\w.]+)(?:\[(\d+)\])?$`)
	callback    = regexp.MustCompile(`^(.+\(\*)([\w.]+)(\)\(.*\))$`)
	prototype   = regexp.MustCompile(`^([^(]+)\((.*)\)$`)
	abiSuffix   = regexp.MustCompile(`_v\d+$`)
)

func (m *model) parseVariable(text string) (variable, error) {
	if p := callback.FindStringSubmatch(text); p != nil {
		return variable{name: p[2], c: p[1] + p[3], goType: "uintptr", size: 8, align: 8}, nil
	}
	p := declaration.FindStringSubmatch(text)
	if p == nil {
		return variable{}, fmt.Errorf("cannot read the declaration %q", text)
	}
	host, base, stars, length := p[1] != "", p[3], len(p[4]), p[6]
	v := variable{name: p[5], c: strings.TrimSpace(p[2]), size: 8, align: 8}
	element, r := m.lookup(base)
	switch {
	case element == "" && base != "void":
		return v, fmt.Errorf("the table lacks the type %q", base)
	case host:
		v.goType, v.pointer = "unsafe.Pointer", true
	case stars > 1:
		v.goType, v.pointer = "*uintptr", true
	case stars == 1 && base == "void":
		v.goType = "uintptr"
	case stars == 1:
		v.goType, v.pointer = "*"+element, true
	case r != nil:
		v.goType, v.record, v.size, v.align = element, r, r.size, r.align
	default:
		v.goType, v.size, v.align = element, scalars[element].size, max(scalars[element].size, 1)
	}
	if length != "" {
		n, err := strconv.Atoi(length)
		if err != nil || v.pointer {
			return v, fmt.Errorf("cannot mirror the array %q", text)
		}
		v.c, v.goType, v.size = v.c+"["+length+"]", "["+length+"]"+v.goType, n*v.size
	}
	return v, nil
}

func (m *model) lookup(c string) (goType string, r *record) {
	for _, r := range m.records {
		if r.C == c {
			return r.Go, r
		}
	}
	if t, ok := m.goTypes[c]; ok {
		return t, nil
	}
	return builtins[c], nil
}

func (m *model) parseStruct(s Struct) (*record, error) {
	r := &record{Struct: s, align: 1}
	for _, text := range s.Fields {
		if n, ok := strings.CutPrefix(text, "pad "); ok {
			text = "char _[" + n + "]"
		}
		f, err := m.parseVariable(text)
		if err != nil {
			return nil, err
		}
		if f.pointer {
			f.goType = "uintptr"
		}
		f.offset = roundUp(r.size, f.align)
		r.size, r.align = f.offset+f.size, max(r.align, f.align)
		r.floats = r.floats || strings.Contains(f.goType, "float") || f.record != nil && f.record.floats
		r.fields = append(r.fields, f)
	}
	r.size = roundUp(r.size, r.align)
	return r, nil
}

func (m *model) parseFunc(f Func) (function, error) {
	out := function{Func: f}
	p := prototype.FindStringSubmatch(f.Decl)
	if p == nil {
		return out, fmt.Errorf("want a prototype")
	}
	var err error
	if out.result, err = m.parseVariable(p[1]); err != nil {
		return out, err
	}
	if r := out.result; r.record != nil || r.pointer && r.c != "const char *" || f.Context && r.c != m.Status {
		return out, fmt.Errorf("cannot return a %s", r.c)
	}
	out.symbol = out.result.name
	out.goName = exported(abiSuffix.ReplaceAllString(strings.TrimPrefix(out.symbol, m.Prefix), ""))
	if p[2] == "void" {
		return out, nil
	}
	for text := range strings.SplitSeq(p[2], ", ") {
		v, err := m.parseVariable(text)
		if err != nil {
			return out, err
		}
		// Shims pass a struct as integers, and floats would travel in other registers.
		if v.record != nil && v.record.floats {
			return out, fmt.Errorf("cannot pass %s by value: it holds floats", v.c)
		}
		out.params = append(out.params, v)
	}
	return out, nil
}

func roundUp(n, to int) int { return (n + to - 1) / to * to }

// exported turns "flags.usage" and "lib_init" into "FlagsUsage" and "LibInit".
func exported(name string) string {
	if name == "_" {
		return name
	}
	var b strings.Builder
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '_' || r == '.' }) {
		b.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return b.String()
}
