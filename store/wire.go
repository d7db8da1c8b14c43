package store

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// A request is an opcode and its fields, with integers in host byte order.
// There is no framing and no error reply: a server that objects hangs up.
const (
	opValidate byte = iota
	opSet
	opCompareSet
	opGet
	opAdd
	opCheck
	opWait
	opNumKeys
	opDelete
	opAppend
	opMultiGet
	opMultiSet
	opCancelWait
	opPing
	opQueuePush
	opQueuePop
	opQueueLen
	opListKeys
	opBarrier
)

// One-byte replies.
const (
	replyReady    byte = 0
	replyNotReady byte = 1
	replyCanceled byte = 1
)

const (
	magic uint32 = 0x3C85F7CE

	// keyPrefix precedes every user's key.
	keyPrefix = "/"
	// workersKey counts the clients. A PyTorch host waits for it to reach the world size.
	workersKey = "init/"
)

// The first three limits are PyTorch's.
const (
	maxKeyBytes     = 8192
	maxValueBytes   = 8 << 20
	maxListKeys     = 128 << 10
	maxMessageBytes = 64 << 20  // all keys and values of one request or reply
	maxStoredBytes  = 512 << 20 // everything that one store holds
)

// message builds a request or a reply.
type message []byte

func (m message) u8(v byte) message    { return append(m, v) }
func (m message) u32(v uint32) message { return binary.NativeEndian.AppendUint32(m, v) }
func (m message) i64(v int64) message  { return binary.NativeEndian.AppendUint64(m, uint64(v)) }
func (m message) blob(s string) message {
	return append(m.i64(int64(len(s))), s...)
}

// decoder reads fields. After its first error it returns zeros.
type decoder struct {
	r    *bufio.Reader
	left int // bytes that the current message's blobs may still take
	err  error
}

func newDecoder(r io.Reader) *decoder { return &decoder{r: bufio.NewReader(r)} }

// begin starts a message.
func (d *decoder) begin() { d.left = maxMessageBytes }

// bytes reads n bytes. It allocates as they arrive, so a length alone costs little.
func (d *decoder) bytes(n int) []byte {
	const step = 64 << 10
	b := []byte{}
	for len(b) < n && d.err == nil {
		have, more := len(b), min(n-len(b), step)
		b = slices.Grow(b, more)[:have+more]
		_, d.err = io.ReadFull(d.r, b[have:])
	}
	if d.err != nil {
		return nil
	}
	return b
}

func (d *decoder) fixed(n int) []byte {
	if b := d.bytes(n); b != nil {
		return b
	}
	return make([]byte, n)
}

func (d *decoder) u8() byte    { return d.fixed(1)[0] }
func (d *decoder) u32() uint32 { return binary.NativeEndian.Uint32(d.fixed(4)) }
func (d *decoder) i64() int64  { return int64(binary.NativeEndian.Uint64(d.fixed(8))) }

func (d *decoder) length(limit int) int {
	n := uint64(d.i64())
	if n > uint64(limit) {
		d.err = fmt.Errorf("the peer sent a length of %d, want at most %d", n, limit)
		return 0
	}
	return int(n)
}

func (d *decoder) blob(limit int) []byte {
	n := d.length(min(limit, d.left))
	d.left -= n
	return d.bytes(n)
}

func (d *decoder) key() string   { return string(d.blob(maxKeyBytes)) }
func (d *decoder) value() string { return string(d.blob(maxValueBytes)) }

// request holds the fields of any opcode.
type request struct {
	op     byte
	keys   []string
	values []string
	number int64
}

func (d *decoder) request() (request, error) {
	d.begin()
	r := request{op: d.u8()}
	switch r.op {
	case opValidate, opPing:
		r.number = int64(d.u32())
	case opGet, opDelete, opQueuePop, opQueueLen:
		r.keys = []string{d.key()}
	case opSet, opAppend, opQueuePush:
		r.keys, r.values = []string{d.key()}, []string{d.value()}
	case opCompareSet:
		r.keys, r.values = []string{d.key()}, []string{d.value(), d.value()}
	case opAdd, opBarrier:
		r.keys, r.number = []string{d.key()}, d.i64()
	case opCheck, opWait, opMultiGet, opMultiSet:
		for n := d.length(maxListKeys); n > 0 && d.err == nil; n-- {
			r.keys = append(r.keys, d.key())
			if r.op == opMultiSet {
				r.values = append(r.values, d.value())
			}
		}
	case opNumKeys, opCancelWait, opListKeys:
	default:
		d.err = fmt.Errorf("the peer sent opcode %d, want at most %d", r.op, opBarrier)
	}
	return r, d.err
}
