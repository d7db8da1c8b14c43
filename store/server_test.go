package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

// wire spells fields without the package's own encoder: a byte as it is, an
// int in 8 bytes, a string as a blob.
func wire(fields ...any) (b []byte) {
	for _, field := range fields {
		switch v := field.(type) {
		case byte:
			b = append(b, v)
		case []byte:
			b = append(b, v...)
		case int:
			b = binary.NativeEndian.AppendUint64(b, uint64(v))
		case string:
			b = append(append(b, wire(len(v))...), v...)
		}
	}
	return b
}

var hello = binary.NativeEndian.AppendUint32([]byte{0}, 0x3C85F7CE)

func rawConn(t *testing.T, address string, first []byte) net.Conn {
	conn, err := net.Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Write(first)
	must(t, err)
	return conn
}

// script uses every opcode, with the replies of PyTorch's server.
var script = []struct {
	name       string
	send, want []byte
}{
	{"ping", wire(byte(13), []byte("abcd")), []byte("abcd")},
	{"get absent", wire(byte(3), "a"), wire("")},
	{"set, get", wire(byte(1), "a", "1", byte(3), "a"), wire("1")},
	{"list keys", wire(byte(17)), wire(1, "a")},
	{"append", wire(byte(9), "a", "0", byte(9), "b", "x", byte(10), 2, "a", "b"), wire("10", "x")},
	{"add", wire(byte(4), "a", -15, byte(3), "a"), wire(-5, "-5")},
	{"add nothing", wire(byte(4), "zero", 0, byte(3), "zero"), wire(0, "0")},
	{"compare absent", wire(byte(2), "c", "old", "new", byte(5), 1, "c"), wire("old", byte(1))},
	{"compare creates", wire(byte(2), "c", "", "one"), wire("one")},
	{"compare differs", wire(byte(2), "c", "", "two"), wire("one")},
	{"compare swaps", wire(byte(2), "c", "one", "two"), wire("two")},
	{"multi-set, check", wire(byte(11), 2, "d", "4", "e", "5", byte(5), 2, "d", "e"), wire(byte(0))},
	{"count", wire(byte(7)), wire(6)},
	{"delete", wire(byte(8), "e", byte(8), "e"), wire(1, 0)},
	{"wait ended, cancel", wire(byte(6), 1, "a", byte(12)), wire(byte(0), byte(1))},
	{"wait, cancel", wire(byte(6), 2, "a", "f", byte(12)), wire(byte(1))},
	{"a canceled wait stays silent", wire(byte(1), "f", "6", byte(3), "f"), wire("6")},
	{"requests during a wait", wire(byte(6), 1, "q", byte(16), "q"), wire(0)},
	{"push ends the wait", wire(byte(14), "q", "x"), wire(byte(0))},
	{"queue", wire(byte(14), "q", "y", byte(16), "q"), wire(2)},
	{"pop", wire(byte(15), "q", byte(15), "q", byte(15), "q"), wire(2, "x", 1, "y", 0)},
	{"barrier waits", wire(byte(18), "bar", 2, byte(3), "bar"), wire("1")},
	{"barrier opens", wire(byte(12), byte(18), "bar", 2), wire(byte(1), byte(0))},
	{"barrier stays open", wire(byte(18), "bar", 2), wire(byte(0))},
}

func TestEveryOpcode(t *testing.T) {
	address, _, _ := startServer(t)
	playScript(t, address)
}

func playScript(t *testing.T, address string) {
	conn := rawConn(t, address, hello)
	for _, step := range script {
		_, err := conn.Write(step.send)
		must(t, err)
		got := make([]byte, len(step.want))
		if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, step.want) {
			t.Fatalf("%s: got %q, %v; want %q", step.name, got, err, step.want)
		}
	}
}

func TestStrayConnectionsDisturbNothing(t *testing.T) {
	address, _, _ := startServer(t)
	ctx, c := testContext(t), connect(t, address)
	must(t, c.Set(ctx, "k", []byte("kept")))
	rawConn(t, address, nil)
	rawConn(t, address, wire(hello, byte(1), "/k", 100))

	for name, send := range map[string][]byte{
		"HTTP":             []byte("GET / HTTP/1.1\r\n\r\n"),
		"no handshake":     wire(byte(8), "/k"),
		"wrong magic":      wire(byte(0), []byte("abcd"), byte(8), "/k"),
		"second handshake": wire(hello, hello),
		"unknown opcode":   wire(hello, byte(19)),
		"long key":         wire(hello, byte(3), 8193),
		"long value":       wire(hello, byte(1), "/k", 8<<20+1),
		"negative length":  wire(hello, byte(3), -1),
		"long list":        wire(hello, byte(5), 131073),
		"add to text":      wire(hello, byte(4), "/k", 1),
	} {
		if got, err := io.ReadAll(rawConn(t, address, send)); len(got) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: got %q, %v; want a hang-up", name, got, err)
		}
	}
	if got, err := c.Get(ctx, "k"); err != nil || string(got) != "kept" {
		t.Errorf("Get = %q, %v; want kept", got, err)
	}
}

func TestRepliesAreBounded(t *testing.T) {
	var m Memory
	must(t, m.Set(t.Context(), "k", make([]byte, 8<<20)))
	r := request{op: opMultiGet}
	for range 9 {
		r.keys = append(r.keys, "/k")
	}
	if _, _, err := apply(&m.table, r); !errors.Is(err, errReplyTooLong) {
		t.Errorf("a reply of 72 MiB gave %v, want %v", err, errReplyTooLong)
	}
}

// canned is a connection whose peer has sent some bytes and hung up.
type canned struct {
	net.Conn
	from io.Reader
}

func (c canned) Read(b []byte) (int, error)    { return c.from.Read(b) }
func (canned) Write(b []byte) (int, error)     { return len(b), nil }
func (canned) Close() error                    { return nil }
func (canned) SetReadDeadline(time.Time) error { return nil }

func FuzzServer(f *testing.F) {
	var all []byte
	for _, step := range script {
		f.Add(step.send)
		all = append(all, step.send...)
	}
	f.Add(all)
	f.Fuzz(func(t *testing.T, input []byte) {
		var tab table
		serve(context.Background(), canned{from: bytes.NewReader(wire(hello, input))}, &tab)
		held := 0
		for key, value := range tab.values {
			held += cost(key, value)
		}
		for key, queue := range tab.queues {
			for _, value := range queue {
				held += cost(key, value)
			}
		}
		if held != tab.bytes || len(tab.watches) > 0 {
			t.Errorf("holds %d bytes, accounts for %d, and has %d watches left", held, tab.bytes, len(tab.watches))
		}
	})
}
