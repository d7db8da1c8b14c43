package control

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/goccl/goccl/internal/fault"
)

// What the counting rank sends on the Roster channel: one of these, and a set of world ranks.
const (
	rosterWaiting = iota // for these
	rosterFinal          // these are the survivors; an id comes first
)

// Survivors returns the world ranks of the members that are not gone, in the
// team's order, and a fresh id for a team of them. It waits until each member
// has either called it or gone.
//
// The lowest member that is not gone counts. Should it die while it answers,
// some ranks have a list and the others go on to the next member. A team made
// from that list cannot form, so its ranks come back with it, and meet those
// others again: box is the same for all teams that descend from one.
func (t *Team) Survivors(ctx context.Context, box uint64) (id uint64, members []int, err error) {
	for counter := range t.rank {
		id, members, err = t.report(ctx, box, counter)
		if gone := (*GoneError)(nil); !errors.As(err, &gone) {
			return id, members, err
		}
	}
	return t.count(ctx, box)
}

func (t *Team) report(ctx context.Context, box uint64, counter int) (uint64, []int, error) {
	waitingFor := []int{t.members[counter]}
	poll := func(int) error {
		if _, gone := t.Departures()[counter]; gone {
			return &GoneError{counter}
		}
		return t.stalled(ctx, waitingFor)
	}
	if err := poll(counter); err != nil {
		return 0, nil, err
	}
	t.Watch(counter)
	if err := t.SendVia(box, counter, Join, Parcel{}); err != nil {
		return 0, nil, err
	}
	for {
		p, err := t.RecvVia(box, counter, Roster, poll)
		if err != nil {
			return 0, nil, err
		}
		d := decoder{rest: p.Data}
		final, id := d.number(rosterFinal) == rosterFinal, d.number(math.MaxUint64)
		ranks := t.among(new(big.Int).SetBytes(d.bytes(MaxRanks / 8)))
		switch {
		case d.err != nil:
			return 0, nil, d.err
		case final:
			return id, ranks, nil
		case len(ranks) > 0:
			waitingFor = ranks
		}
	}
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

// among returns the members that are in a set of world ranks.
func (t *Team) among(set *big.Int) (members []int) {
	for _, world := range t.members {
		if set.Bit(world) == 1 {
			members = append(members, world)
		}
	}
	return members
}

func (t *Team) count(ctx context.Context, box uint64) (uint64, []int, error) {
	wake, stop := t.Changes()
	defer stop()
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	joined := only(t.members[t.rank])
	tell := func(kind, id uint64, set *big.Int) {
		data := appendBytes(binary.AppendUvarint(binary.AppendUvarint(nil, kind), id), set.Bytes())
		for _, world := range t.among(joined)[1:] {
			t.node.transport.send(world, message{box, Roster, Parcel{Data: data}})
		}
	}
	for told := new(big.Int); ; {
		present, absent, departures := only(t.members[t.rank]), new(big.Int), t.Departures()
		for rank := t.rank + 1; rank < len(t.members); rank++ {
			world := t.members[rank]
			if _, gone := departures[rank]; gone {
				continue
			}
			if joined.Bit(world) == 0 {
				if _, ok := t.node.take(mailbox{box, world, Join}, wake); !ok {
					absent.SetBit(absent, world, 1)
					continue
				}
			}
			joined.SetBit(joined, world, 1)
			present.SetBit(present, world, 1)
		}
		if absent.Sign() == 0 {
			id := binary.LittleEndian.Uint64(random(8))
			tell(rosterFinal, id, present)
			return id, t.among(present), nil
		}
		if err := t.stalled(ctx, t.among(absent)); err != nil {
			return 0, nil, err
		}
		select {
		case <-wake:
		case <-ctx.Done():
		case <-ticker.C:
			for _, world := range t.among(absent) {
				rank, _ := t.RankOf(world)
				t.Watch(rank)
			}
			if told.Cmp(absent) != 0 {
				told = absent
				tell(rosterWaiting, 0, absent)
			}
		}
	}
}
