package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goccl/goccl/internal/fault"
)

const patience = 2 * time.Minute

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func startServer(t *testing.T) (address string, m *Memory, s *Server) {
	l := listen(t)
	m = new(Memory)
	s = Serve(l, m)
	t.Cleanup(func() { must(t, s.Close()) })
	return l.Addr().String(), m, s
}

func connect(t *testing.T, address string) *Client {
	c, err := Dial(testContext(t), address)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// awaitWatches returns once exactly n keys are waited for.
func awaitWatches(t *testing.T, m *Memory, n int) {
	t.Helper()
	for ctx := testContext(t); ; time.Sleep(time.Millisecond) {
		m.table.mu.Lock()
		got := len(m.table.watches)
		m.table.mu.Unlock()
		if got == n {
			return
		}
		if ctx.Err() != nil {
			t.Fatalf("%d keys are waited for, want %d", got, n)
		}
	}
}

// eachStore runs test on a Memory, and on a Client of one.
func eachStore(t *testing.T, test func(t *testing.T, s Store, m *Memory)) {
	t.Run("Memory", func(t *testing.T) {
		m := new(Memory)
		test(t, m, m)
	})
	t.Run("Client", func(t *testing.T) {
		address, m, _ := startServer(t)
		test(t, connect(t, address), m)
	})
}

func TestValuesComeBack(t *testing.T) {
	eachStore(t, func(t *testing.T, s Store, _ *Memory) {
		ctx := testContext(t)
		for key, value := range map[string][]byte{
			"": []byte("no key"), "empty": {}, "\x00\xff": {0, 255, 10},
			strings.Repeat("k", 8191): bytes.Repeat([]byte("01234567"), 1<<20),
		} {
			must(t, s.Set(ctx, key, []byte("overwritten")))
			given := bytes.Clone(value)
			must(t, s.Set(ctx, key, given))
			clear(given)
			if got, err := s.Get(ctx, key); err != nil || !bytes.Equal(got, value) {
				t.Errorf("Get(%.10q) = %.20q, %v; want %.20q", key, got, err, value)
			}
		}
	})
}

func TestOversizeIsRefused(t *testing.T) {
	eachStore(t, func(t *testing.T, s Store, _ *Memory) {
		ctx := testContext(t)
		for want, err := range map[string]error{
			"8192 bytes, want at most 8191":       s.Delete(ctx, strings.Repeat("k", 8192)),
			"8388609 bytes, want at most 8388608": s.Set(ctx, "k", make([]byte, 8<<20+1)),
		} {
			if !errors.Is(err, fault.ErrArgument) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an ErrArgument with %q", err, want)
			}
		}
	})
}

func TestWaitingGetsHoldUpNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, s Store, m *Memory) {
		ctx := testContext(t)
		var getters sync.WaitGroup
		for i := range 32 {
			getters.Go(func() {
				if got, err := s.Get(ctx, fmt.Sprint(i%16)); err != nil || !bytes.Equal(got, []byte{byte(i % 16)}) {
					t.Errorf("Get(%d) = %v, %v", i%16, got, err)
				}
			})
		}
		awaitWatches(t, m, 16)
		for i := range 16 {
			must(t, s.Set(ctx, fmt.Sprint(i), []byte{byte(i)}))
		}
		getters.Wait()
	})
}

func TestGetOfDeletedKeyEndsWithItsContext(t *testing.T) {
	eachStore(t, func(t *testing.T, s Store, m *Memory) {
		ctx := testContext(t)
		must(t, s.Set(ctx, "k", []byte("v")))
		must(t, s.Delete(ctx, "k"))
		must(t, s.Delete(ctx, "k"))

		short, cancel := context.WithCancel(ctx)
		result := make(chan error)
		go func() {
			_, err := s.Get(short, "k")
			result <- err
		}()
		awaitWatches(t, m, 1)
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("Get = %v, want context.Canceled", err)
		}
		awaitWatches(t, m, 0)
		must(t, s.Set(ctx, "k", nil))
	})
}

func TestFullStoreRefusesAndRecovers(t *testing.T) {
	var m Memory
	ctx := testContext(t)
	m.table.bytes = maxStoredBytes - 1000
	must(t, m.Set(ctx, "a", make([]byte, 600)))
	must(t, m.Set(ctx, "a", make([]byte, 700)))
	if err := m.Set(ctx, "b", make([]byte, 600)); !errors.Is(err, fault.ErrArgument) {
		t.Errorf("Set on a full store = %v, want an ErrArgument", err)
	}
	must(t, m.Delete(ctx, "a"))
	must(t, m.Set(ctx, "b", make([]byte, 600)))
}
