// Package bind turns one table of C declarations into a binding that loads its
// library at run time, and into the checks that hold the table against the
// library's real headers.
//
// The tables are in bind/tables. "go generate ./internal/bind" writes the raw
// package of each, bind/NAME, which needs one hand-written declaration:
//
//	var Library = dl.NewLibrary(dl.Source{...}, symbols[:])
//
// Layouts are those of 64-bit Linux, the same on amd64 and arm64.
package bind

//go:generate go run ./gen

// Library is all that we declare of one C library.
type Library struct {
	Package string   // the raw package, and its folder under bind
	Headers []string // the real headers, for the checks
	Defines []string // macros that the headers need, to declare all that we use
	Prefix  string   // dropped from functions' Go names
	Status  string   // the C type that functions report failure in; zero is success
	Types   []Type
	Structs []Struct // each after those that it contains
	Consts  []Const
	Funcs   []Func
}

// Type is a scalar typedef: an integer, an enum or an opaque handle.
type Type struct {
	C     string
	Go    string // int32, uint32, uint64 and so on; uintptr for a pointer
	Since string // the first release that has it, if some supported release does not
}

// Struct is a C struct, mirrored by a Go struct of the same layout.
type Struct struct {
	C, Go string
	// Fields are C declarations, in order: "size_t size", "char data[64]",
	// "int (*call)(void *)". A member of an inner struct or union is given by
	// its path, "int flags.usage", and "pad 8" skips bytes. Pointers become uintptr.
	Fields []string
	// Grows marks a struct that newer releases extend: ours may be the shorter.
	Grows bool
}

// Const is a macro or an enumerator.
type Const struct {
	C, Go string
	Value int64
	Since string // the first release that has it, if some supported release does not
}

// Func is an exported function.
type Func struct {
	// Decl is its prototype, under the exact name of the symbol. In Go, a
	// "void *" is a uintptr, or an unsafe.Pointer if marked "host void *". Other
	// pointers are typed, and the function must not keep them unless they are C memory.
	Decl  string
	Since string // the first release that has it, if some supported release does not
	// Context gives it a leading *dl.Context, which is current during the call.
	Context bool
	// Relaxed, beside Context, is for a call that CUDA forbids while a graph is being
	// captured, by default on any thread, although it has no part in that graph.
	Relaxed bool
	// Typedef names the headers' pointer type for this symbol's ABI. It is for a
	// symbol that we keep on purpose after newer headers have moved to a successor.
	Typedef string
}
