package cudart

import (
	"context"
	"time"

	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/bind/poll"
)

// Event marks a point in a stream. One that was never recorded counts as finished.
type Event struct {
	object
	opts EventOptions
}

// EventOptions describes an event. nil means the zero value, the cheapest kind.
type EventOptions struct {
	Timing       bool // for [Event.Since]
	Interprocess bool // for [Event.ExportIPC]; excludes Timing
}

// NewEvent makes an event (cuEventCreate).
func NewEvent(device int, opts *EventOptions) (*Event, error) {
	e := &Event{opts: orZero(opts)}
	flags := uint32(cuda.EventDisableTiming)
	switch {
	case e.opts.Timing && e.opts.Interprocess:
		return nil, refuse("NewEvent", "both Timing and Interprocess are set, want at most one")
	case e.opts.Timing:
		flags = 0
	case e.opts.Interprocess:
		flags |= cuda.EventInterprocess
	}
	return made(e, e.create(device, func(in *dl.Context, event *uintptr) dl.Status {
		return cuda.EventCreate(in, event, flags)
	}))
}

// Device returns the ordinal of the event's GPU.
func (e *Event) Device() int { return e.device }

// Handle returns the cudaEvent_t.
func (e *Event) Handle() uintptr { return e.handle.Load() }

func (e *Event) use(call string) (uintptr, error) {
	if e == nil {
		return 0, refuse(call, "the event is nil, want one from NewEvent")
	}
	return e.object.use(call, "event")
}

// Record moves the event to the present end of s, a stream on its device (cuEventRecord).
func (e *Event) Record(s *Stream) error {
	event, err := e.use("Record")
	if err != nil {
		return err
	}
	in, stream, err := s.useOn("Record", e.device)
	if err != nil {
		return err
	}
	return check(cuda.EventRecord(in, event, stream))
}

// Query reports whether the work before the event has finished (cuEventQuery).
func (e *Event) Query() (bool, error) {
	event, err := e.use("Query")
	if err != nil {
		return false, err
	}
	return finished(cuda.EventQuery(e.in, event))
}

// Synchronize polls until the work before the event has finished.
func (e *Event) Synchronize(ctx context.Context) error { return poll.Until(ctx, e.Query) }

// Since returns the GPU's time from start to e (cuEventElapsedTime). Both need
// Timing and the same device. Until both have finished it returns ErrNotReady.
func (e *Event) Since(start *Event) (time.Duration, error) {
	to, err := e.use("Since")
	if err != nil {
		return 0, err
	}
	from, err := start.use("Since")
	switch {
	case err != nil:
		return 0, err
	case !e.opts.Timing || !start.opts.Timing:
		return 0, refuse("Since", "an event has no timing, want both made with EventOptions.Timing")
	case start.device != e.device:
		return 0, refuse("Since", "start is on GPU %d, want GPU %d", start.device, e.device)
	}
	var ms float32
	err = check(cuda.EventElapsedTime(e.in, &ms, from, to))
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

// Close destroys the event (cuEventDestroy). Streams that wait for it still do.
func (e *Event) Close() error {
	if e == nil {
		return nil
	}
	return e.release(cuda.EventDestroy)
}
