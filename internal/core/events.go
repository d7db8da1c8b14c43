package core

import (
	"context"
	"errors"
	"slices"

	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/bind/poll"
)

// events order a request with the caller's work on GPUs. A request keeps them for its next use.
type events struct {
	after    []*cudart.Event
	fences   map[int]fence // by device
	complete *cudart.Event // after all of a started request
	final    bool          // whether the ops that are being run are the last
}

// fence is an event, and the default stream of its device.
type fence struct {
	event  *cudart.Event
	stream *cudart.Stream
}

func (e *events) any() bool { return e.fences != nil || e.complete != nil }

func (e *events) close() error {
	err := e.complete.Close()
	for _, f := range e.fences {
		err = errors.Join(err, f.event.Close())
	}
	return err
}

// fence marks the point in the caller's streams that the request must wait for.
// That is now, even if the request runs later, so that it overlaps what follows.
func (r *request) fence() error {
	if r.stream == nil && len(r.devices) == 0 && !r.s.onGPU() {
		return nil
	}
	if r.stream != nil {
		if len(r.devices) == 0 && !r.s.onGPU() {
			if _, err := cudart.DeviceCount(); err != nil {
				return nil //nolint:nilerr // with no GPU, nothing can be on the stream
			}
		}
		return r.fenceOn(r.stream.Device(), r.stream)
	}
	if r.s.onGPU() && !slices.Contains(r.devices, r.s.traits.Device) {
		r.devices = append(r.devices, r.s.traits.Device)
	}
	for _, device := range r.devices {
		if err := r.fenceOn(device, nil); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) fenceOn(device int, stream *cudart.Stream) error {
	f, ok := r.events.fences[device]
	if !ok {
		event, err := cudart.NewEvent(device, nil)
		if err != nil {
			return err
		}
		if r.events.fences == nil {
			r.events.fences = map[int]fence{}
		}
		f = fence{event, cudart.BorrowStream(device, 0)}
		r.events.fences[device] = f
	}
	if stream == nil {
		stream = f.stream
	}
	r.events.after = append(r.events.after, f.event)
	return f.event.Record(stream)
}

// waitForEvents waits on the host for the caller's streams.
func (r *request) waitForEvents() error {
	for _, event := range r.events.after {
		tries := 0
		err := poll.Until(context.Background(), func() (bool, error) {
			done, err := event.Query()
			if tries++; !done && err == nil && tries%16 == 0 {
				err = r.Poll(awaiting(-1))
			}
			return done, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// takeGPU waits for the request's turn on the GPU.
func (r *request) takeGPU() error {
	if err := r.await(&r.gpuTurn); err != nil {
		return err
	}
	if err := r.awaitLaunches(); err != nil {
		return err
	}
	if err := r.followEnqueued(); err != nil || r.mode != blocking {
		return err
	}
	// What is on a stream cannot be taken back, so a call that left this wait to
	// the GPU could not return, even if cancelled, before the caller's stream did.
	return r.waitForEvents()
}

// followEnqueued orders the request after the last Enqueue.
func (r *request) followEnqueued() error {
	if r.s.enqueued == nil {
		return nil
	}
	if r.mode != enqueued {
		r.events.after = append(r.events.after, r.s.enqueued)
		return nil
	}
	// A graph cannot depend on work outside it. Its launches are the caller's to order.
	if capturing, err := r.stream.Capturing(); err != nil || capturing {
		return err
	}
	return r.stream.WaitEvent(r.s.enqueued)
}

// noteEnqueued marks the end of an Enqueue, for the next call to wait for.
func (r *request) noteEnqueued() error {
	capturing, err := r.stream.Capturing()
	if err != nil || capturing {
		return err
	}
	if r.s.enqueued == nil {
		if r.s.enqueued, err = cudart.NewEvent(r.s.traits.Device, nil); err != nil {
			return err
		}
	}
	return r.s.enqueued.Record(r.stream)
}

// After returns the events that the request's work on a GPU must wait for.
func (r *request) After() []*cudart.Event { return r.events.after }

// EnqueueOn returns the caller's stream, for an Enqueue.
func (r *request) EnqueueOn() *cudart.Stream {
	if r.mode != enqueued {
		return nil
	}
	return r.stream
}

// Queued lets Work.WaitStream go on, once the last of the work is on a stream.
func (r *request) Queued(stream *cudart.Stream) (err error) {
	if r.work == nil || !r.events.final || !r.s.onGPU() {
		return nil
	}
	if r.events.complete == nil {
		if r.events.complete, err = cudart.NewEvent(stream.Device(), nil); err != nil {
			return err
		}
	}
	if err := r.events.complete.Record(stream); err != nil {
		return err
	}
	r.events.final = false
	r.place.pass()
	r.work.mu.Lock()
	r.work.event = r.events.complete
	r.work.mu.Unlock()
	close(r.work.queued)
	return nil
}
