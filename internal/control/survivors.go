package control

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/goccl/goccl/internal/fault"
)

// roster is what the counting rank tells the others.
type roster struct {
	id    uint64 // of the survivors' team; zero while it still waits
	ranks []int  // world ranks: the survivors, or those that it waits for
}

func (r roster) encode() []byte {
	b := binary.AppendUvarint(nil, r.id)
	for _, world := range r.ranks {
		b = binary.AppendUvarint(b, uint64(world))
	}
	return b
}

// decodeRoster reads the roster of a job of the given size.
func decodeRoster(data []byte, size int) (roster, error) {
	d := decoder{rest: data}
	r := roster{id: d.number(math.MaxUint64)}
	for d.more() && len(r.ranks) < size {
		r.ranks = append(r.ranks, int(d.number(uint64(size-1))))
	}
	if d.err != nil || d.more() || r.ranks == nil {
		return roster{}, errMalformed
	}
	return r, nil
}

// Survivors returns the world ranks of the members that are not gone, in the
// team's order, and a fresh id for a team of them. It waits until each member
// has either called it or gone.
//
// The lowest member that is not gone counts. Should it die while it answers,
// some ranks have a list and the others go on to the next member. A team made
// from that list cannot form, so its ranks come back with it, and meet those
// others again: box is the same for all teams that descend from one.
func (t *Team) Survivors(ctx context.Context, box uint64) (id uint64, members []int, err error) {
	var last roster
	for counter := range t.rank {
		err := t.report(ctx, box, counter, &last)
		if gone := (*GoneError)(nil); !errors.As(err, &gone) {
			return last.id, last.ranks, err
		}
	}
	last, err = t.count(ctx, box)
	return last.id, last.ranks, err
}

// report joins one counting rank, and keeps what that says until it has an id.
func (t *Team) report(ctx context.Context, box uint64, counter int, last *roster) error {
	poll := func(int) error {
		departures := t.Departures()
		if _, gone := departures[counter]; gone {
			return &GoneError{counter}
		}
		// Those that an earlier counter gave up on are still the ones to name.
		absent := slices.DeleteFunc(slices.Clone(last.ranks), func(world int) bool {
			rank, member := t.RankOf(world)
			_, gone := departures[rank]
			return gone || !member || rank == t.rank
		})
		if len(absent) == 0 {
			absent = []int{t.members[counter]}
		}
		return t.stalled(ctx, absent)
	}
	if err := poll(counter); err != nil {
		return err
	}
	t.Watch(counter)
	t.node.transport.send(t.members[counter], message{team: box, channel: arrival})
	for last.id == 0 {
		p, err := t.recvVia(box, counter, headcount, poll)
		if err != nil {
			return err
		}
		p.discard()
		if *last, err = decodeRoster(p.Data, len(t.node.places)); err != nil {
			return err
		}
	}
	return nil
}

func (t *Team) stalled(ctx context.Context, absent []int) error {
	t.mu.Lock()
	left := t.left
	t.mu.Unlock()
	switch {
	case left:
		return fmt.Errorf("the group is %w", fault.ErrClosed)
	case ctx.Err() != nil:
		return fault.Blame(absent[0], fmt.Errorf("%s never arrived: %w", fault.Ranks(absent), ctx.Err()))
	}
	return nil
}

func (t *Team) count(ctx context.Context, box uint64) (roster, error) {
	wake, stop := t.Changes()
	defer stop()
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	joined := map[int]bool{}
	tell := func(r roster) {
		m := message{team: box, channel: headcount, Parcel: Parcel{Data: r.encode()}}
		for world := range joined {
			t.node.transport.send(world, m)
		}
	}
	for told := []int(nil); ; {
		var absent []int
		present, departures := []int{t.members[t.rank]}, t.Departures()
		for rank := t.rank + 1; rank < len(t.members); rank++ {
			world := t.members[rank]
			if !joined[world] {
				if p, ok := t.node.take(mailbox{box, world, arrival}, wake); ok {
					p.discard()
					joined[world] = true
				}
			}
			switch _, gone := departures[rank]; {
			case gone:
			case joined[world]:
				present = append(present, world)
			default:
				absent = append(absent, world)
			}
		}
		if absent == nil {
			final := roster{binary.LittleEndian.Uint64(random(8)) | 1<<63, present}
			tell(final)
			return final, nil
		}
		if err := t.stalled(ctx, absent); err != nil {
			tell(roster{ranks: absent})
			return roster{}, err
		}
		select {
		case <-wake:
		case <-ctx.Done():
		case <-ticker.C:
			for _, world := range absent {
				rank, _ := t.RankOf(world)
				t.Watch(rank)
			}
			if !slices.Equal(told, absent) {
				told = absent
				tell(roster{ranks: absent})
			}
		}
	}
}
