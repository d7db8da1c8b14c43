package cudart

import (
	"slices"
	"testing"
)

func TestPTXParams(t *testing.T) {
	ptx := ptxText([]byte(`
.file 1 "/src/*/a.cu"
// .entry k(.param .u8 commented)
/* .entry k(.param .u8 commented) */
.visible .entry k2(.param .u16 other) {}
.visible .entry k(
	.param .u64 .ptr .global .align 16 k_param_0, // a pointer, (really)
	.param .f64 k_param_1,
	.param .align 8 .b8 k_param_2[24],
	.param .b32 k_param_3,
	.param .s8 $odd
) .maxntid 512, 1, 1 {}
.entry empty() {}
.entry bare {}
.entry texture(.param .texref t) {}
` + "\x00"))
	for name, want := range map[string][]param{
		"k":     {{8, integer}, {8, float}, {24, untyped}, {4, untyped}, {1, integer}},
		"k2":    {{2, integer}},
		"empty": nil,
		"bare":  nil,
	} {
		if got, ok := ptxParams(ptx, name); !ok || !slices.Equal(got, want) {
			t.Errorf("%s takes %v (%v), want %v", name, got, ok, want)
		}
	}
	for _, name := range []string{"absent", "texture", "k."} {
		if got, ok := ptxParams(ptx, name); ok {
			t.Errorf("%s takes %v, want it left to the driver", name, got)
		}
	}
	if got := ptxText([]byte("\x7fELF\x00.entry k()")); got != "" {
		t.Errorf("a binary image reads as %q", got)
	}
}
