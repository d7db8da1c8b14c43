package units

import "testing"

func TestParseBytes(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, "8": 8, "8B": 8, " 64K ": 65536, "64kb": 65536, "4MiB": 4194304, "4 mib": 4194304, "4Mi": 4194304,
		"1g": 1073741824, "1.5M": 1572864, "010": 10,
	} {
		if got, err := ParseBytes(text); got != want || err != nil {
			t.Errorf("ParseBytes(%q) = %d, %v, want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "K", "-1", "1.5", "1e3", "0x10", "4ib", "4KK", "4X", "inf", "NaN", "1,024", "99999999999T"} {
		if got, err := ParseBytes(text); err == nil {
			t.Errorf("ParseBytes(%q) = %d, want an error", text, got)
		}
	}
}

func TestFormatBytes(t *testing.T) {
	for n, want := range map[int]string{0: "0 B", 64: "64 B", 1025: "1025 B", 1 << 10: "1 KiB", 1536 << 10: "1536 KiB", 640 << 20: "640 MiB"} {
		if got := FormatBytes(n); got != want {
			t.Errorf("FormatBytes(%d) = %q, want %q", n, got, want)
		}
	}
}
