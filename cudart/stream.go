package cudart

import (
	"context"
	"math"
	"sync/atomic"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/bind/poll"
	"github.com/goccl/goccl/internal/view"
)

// Stream is a queue of work on one device, which runs in order.
type Stream struct {
	device int
	handle atomic.Uintptr // cuda.Closed once closed
	owned  bool
}

// StreamOptions describes a stream. nil means the zero value.
type StreamOptions struct {
	// Priority is 0 by default, and more urgent when negative. It is clamped
	// to [Device.PriorityRange], so math.MinInt is the most urgent everywhere.
	Priority int
	// Blocking orders the stream's work with the default stream's, both ways.
	Blocking bool
}

// NewStream makes a stream (cuStreamCreateWithPriority).
func NewStream(device int, opts *StreamOptions) (*Stream, error) {
	in, err := primary(device)
	if err != nil {
		return nil, err
	}
	o, flags := orZero(opts), uint32(cuda.StreamNonBlocking)
	if o.Blocking {
		flags = 0
	}
	var handle uintptr
	priority := int32(min(max(o.Priority, math.MinInt16), math.MaxInt16))
	if err := check(cuda.StreamCreateWithPriority(in, &handle, flags, priority)); err != nil {
		return nil, err
	}
	s := BorrowStream(device, handle)
	s.owned = true
	return s, nil
}

// BorrowStream wraps another framework's cudaStream_t or CUstream, which must
// outlive its use here. Handle 0 is the device's default stream. It does not
// load the driver: a wrong device shows in the first call. The per-thread
// default stream means something only inside [Device.Do].
func BorrowStream(device int, handle uintptr) *Stream {
	s := &Stream{device: device}
	s.handle.Store(handle)
	return s
}

// Device returns the ordinal of the stream's GPU.
func (s *Stream) Device() int { return s.device }

// Handle returns the cudaStream_t.
func (s *Stream) Handle() uintptr { return s.handle.Load() }

func (s *Stream) use(call string) (*dl.Context, uintptr, error) {
	if s == nil {
		return nil, 0, refuse(call, "the stream is nil, want one (the default stream is BorrowStream(device, 0))")
	}
	handle := s.handle.Load()
	if handle == cuda.Closed {
		return nil, 0, closed(call, "stream")
	}
	in, err := primary(s.device)
	return in, handle, err
}

// useOn is use for work that belongs to device.
func (s *Stream) useOn(call string, device int) (*dl.Context, uintptr, error) {
	if s != nil && s.device != device {
		return nil, 0, refuse(call, "the stream is on GPU %d, want GPU %d", s.device, device)
	}
	return s.use(call)
}

// useWith is use for work on one buffer, on the stream's device or pinned.
func (s *Stream) useWith(call string, b buffer.Buffer) (*dl.Context, uintptr, error) {
	v := view.View(b)
	if err := v.Err(); err != nil {
		return nil, 0, failed(call, err)
	}
	if device, ok := v.Device(); ok {
		return s.useOn(call, device)
	}
	in, stream, err := s.use(call)
	if err == nil {
		err = reachable(in, call, "the buffer", v.Addr(), v.Size())
	}
	return in, stream, err
}

// Priority returns the priority that the stream was given (cuStreamGetPriority).
func (s *Stream) Priority() (int, error) {
	in, stream, err := s.use("Priority")
	if err != nil {
		return 0, err
	}
	var priority int32
	err = check(cuda.StreamGetPriority(in, stream, &priority))
	return int(priority), err
}

// Query reports whether all queued work has finished (cuStreamQuery).
func (s *Stream) Query() (bool, error) {
	in, stream, err := s.use("Query")
	if err != nil {
		return false, err
	}
	return finished(cuda.StreamQuery(in, stream))
}

// Synchronize polls until the stream is idle. If others keep adding work to it,
// wait for an [Event] instead.
func (s *Stream) Synchronize(ctx context.Context) error { return poll.Until(ctx, s.Query) }

// WaitEvent makes later work wait for what e has recorded by now, on any device
// (cuStreamWaitEvent).
func (s *Stream) WaitEvent(e *Event) error {
	in, stream, err := s.use("WaitEvent")
	if err != nil {
		return err
	}
	event, err := e.use("WaitEvent")
	if err != nil {
		return err
	}
	return check(cuda.StreamWaitEvent(in, stream, event, 0))
}

// Close destroys the stream (cuStreamDestroy); queued work still runs.
// On a borrowed stream it does nothing.
func (s *Stream) Close() error {
	if s == nil || !s.owned {
		return nil
	}
	if handle := s.handle.Swap(cuda.Closed); handle != cuda.Closed {
		return check(cuda.StreamDestroy(cuda.Primary[s.device].Load(), handle))
	}
	return nil
}
