package control

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
)

func anybody(uint32) bool { return true }

// recorded keeps what is written to a connection.
type recorded struct {
	io.Reader
	io.Writer
}

// shake runs a handshake between rank 7 and the listener, rank 3, and returns what each sent.
func shake(listener, dialler credentials, dialled uint32) (rank uint32, said, answered []byte, admitErr, presentErr error) {
	a, b := net.Pipe()
	var fromListener, fromDialler bytes.Buffer
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer a.Close()
		admitErr = listener.admit(recorded{a, io.MultiWriter(&fromListener, a)}, 3, func(claimed uint32) bool { rank = claimed; return true })
	}()
	presentErr = dialler.present(recorded{b, io.MultiWriter(&fromDialler, b)}, 7, dialled)
	b.Close()
	<-done
	return rank, fromListener.Bytes(), fromDialler.Bytes(), admitErr, presentErr
}

var ours = newCredentials([]byte("token"), "secret")

func TestHandshake(t *testing.T) {
	for _, c := range []struct {
		name    string
		dialler credentials
		dialled uint32
		want    error
	}{
		{"the same key", ours, 3, nil},
		{"another secret", newCredentials([]byte("token"), "other"), 3, errDenied},
		{"no secret", newCredentials([]byte("token"), ""), 3, errDenied},
		{"another job", newCredentials([]byte("other"), "secret"), 3, errStranger},
		{"meant for another rank", ours, 4, errDenied},
	} {
		rank, said, answered, admitErr, presentErr := shake(ours, c.dialler, c.dialled)
		if !errors.Is(presentErr, c.want) || (admitErr == nil) != (c.want == nil) || (rank == 7) != (c.want == nil) {
			t.Errorf("%s: the listener got rank %d and %v, and the dialler %v, want %v", c.name, rank, admitErr, presentErr, c.want)
		}
		if wire := append(said, answered...); bytes.Contains(wire, ours.key) || bytes.Contains(wire, []byte("secret")) {
			t.Errorf("%s: the key was sent", c.name)
		}
	}
}

// FuzzHandshake plays fixed bytes, at first those of a good handshake, to each side. None may get in.
func FuzzHandshake(f *testing.F) {
	_, said, answered, _, _ := shake(ours, ours, 3)
	f.Add(said)
	f.Add(answered)
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if ours.admit(recorded{bytes.NewReader(data), io.Discard}, 3, anybody) == nil {
			t.Error("the listener admitted a recording")
		}
		if ours.present(recorded{bytes.NewReader(data), io.Discard}, 7, 3) == nil {
			t.Error("the dialler believed a recording")
		}
	})
}
