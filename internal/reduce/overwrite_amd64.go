package reduce

import "golang.org/x/sys/cpu"

const (
	line = 64
	page = 4 << 10
	// Below stringBytes a string move takes longer to start than it saves.
	stringBytes = 512
)

// moveString copies with REP MOVSB. To later stores, it is ordered like any other.
//
//go:noescape
func moveString(dst, src *byte, bytes int)

// overwrite uses a string move, which takes whole lines without fetching what
// they held. The runtime's copy does so on Intel only.
func overwrite(dst, src []byte) {
	n := min(len(dst), len(src))
	// Zen 3 and 4 go byte by byte if dst is just ahead of src within a page.
	ahead := address(dst) - address(src)
	if n < stringBytes || !cpu.X86.HasERMS || ahead < uintptr(n) || ahead%page-1 < line-1 {
		copy(dst, src)
		return
	}
	raceRead(src[:n])
	raceWrite(dst[:n])
	head := int(-address(dst) % line)
	copy(dst[:head], src)
	moveString(&dst[head], &src[head], n-head)
}
