package shm

import (
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/reduce"
)

// streamBytes is the size from which an output is written past the cache. With
// its input and a peer's two, it would not stay there anyway.
var streamBytes = sync.OnceValue(func() int { return max(lastCacheBytes()/4, leastStreamBytes) })

const leastStreamBytes = 4 << 20

// lastCacheBytes returns the size of the third-level cache, or zero if the system does not say.
func lastCacheBytes() int {
	text, _ := os.ReadFile("/sys/devices/system/cpu/cpu0/cache/index3/size")
	kib, _ := strconv.Atoi(strings.TrimSuffix(string(text), "K\n"))
	return kib << 10
}

// output is an op's Recv, and the way to write it.
type output struct {
	bytes  []byte
	op     *engine.Op
	stream bool
}

func outputOf(op *engine.Op) output {
	// Where the output is the input, its lines have just been read into the cache.
	stream := op.Recv.Size() >= leastStreamBytes && op.Recv.Size() >= streamBytes() &&
		(op.Kind == engine.Broadcast || op.Recv.Size() > op.Send.Size() || !op.Recv.Overlaps(op.Send))
	return output{op.Recv.Bytes(), op, stream}
}

// put copies data to an offset, unless it is there already.
func (o *output) put(at int, data []byte) {
	switch dst := o.bytes[at:][:len(data)]; {
	case len(data) == 0 || &dst[0] == &data[0]:
	case o.stream:
		reduce.CopyStream(dst, data)
	default:
		reduce.Overwrite(dst, data)
	}
}

// fold reduces the sources into n bytes at an offset.
func (o *output) fold(at, n int, sources [][]byte) {
	if o.stream {
		reduce.FoldStream(o.op.Type, o.op.Reduce, o.bytes[at:][:n], sources)
	} else {
		reduce.Fold(o.op.Type, o.op.Reduce, o.bytes[at:][:n], sources)
	}
}

// window returns the part of b from at on, at most width bytes long. It may be empty.
func window(b []byte, at, width int) []byte {
	at = min(at, len(b))
	return b[at:min(at+width, len(b))]
}

// share returns the room for each rank when total bytes are cut between the
// ranks: whole cache lines, and no more than a slot has for each.
func (e *Engine) share(total int) int {
	even := (total + e.size*cacheLine - 1) / (e.size * cacheLine) * cacheLine
	return max(min(even, e.widest), cacheLine)
}

// column returns the room for each rank's block in a slot, when the longest has the given bytes.
func (e *Engine) column(longest int) int {
	const unit = 16 // the largest element
	return max(min((longest+unit-1)/unit*unit, e.widest), unit)
}
