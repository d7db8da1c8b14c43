package group

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/goccl/goccl/internal/backend"
	"github.com/goccl/goccl/internal/control"
	"github.com/goccl/goccl/internal/core"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
)

// job is what one rank's groups share. Its connections close with the last of them.
type job struct {
	settings
	node     *control.Node
	backend  backend.Backend
	launches core.Launches

	mu     sync.Mutex // also guards the groups' own changing fields
	groups map[*Group]bool
}

func newJob(s settings, node *control.Node) *job {
	return &job{settings: s, node: node, groups: map[*Group]bool{}}
}

const worldID = 1

// start makes the world. A negative localRank is to be counted from the ranks' nodes.
func (j *job) start(ctx context.Context, localRank int) (*Group, error) {
	places := j.node.Places()
	ranks := make([]int, len(places))
	for rank := range ranks {
		ranks[rank] = rank
	}
	if localRank < 0 {
		localRank = slices.Index(j.onMyNode(ranks), j.node.Rank())
	}
	world := j.newGroup(worldID, ranks)
	j.groups[world] = true
	err := world.form(ctx, "Init()", nil, func(s engine.Setup) (engine.Engine, engine.Runner, error) {
		if err := j.chooseBackend(s, localRank); err != nil {
			return nil, nil, err
		}
		return j.backend.Open(s)
	})
	return world.orClose(err)
}

// onMyNode returns those of the world ranks that share this rank's node.
func (j *job) onMyNode(ranks []int) []int {
	places := j.node.Places()
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return places[rank].Node != places[j.node.Rank()].Node })
}

// terms are what a rank brings to the job.
type terms struct {
	backend.Offer
	Check       bool
	BucketBytes int
}

func (j *job) chooseBackend(s engine.Setup, localRank int) error {
	offer, err := backend.Probe(j.Backend, localRank, j.Devices)
	if err := s.Agree(err); err != nil {
		return err
	}
	offer.Machine = s.Machine(s.Rank())
	offers, err := j.compareTerms(s, terms{offer, j.check, j.bucketBytes})
	var choice backend.Choice
	if err == nil {
		choice, err = backend.Choose(offers)
	}
	if err != nil {
		return s.Settle(err)
	}
	j.backend = backend.Backend{Name: choice.Name, Device: offer.Device, BucketBytes: j.bucketBytes}
	if choice.NotNCCL != "" && slices.IndexFunc(offers, func(o backend.Offer) bool { return o.SeesGPU }) == s.Rank() {
		slog.Warn("goccl: a GPU is visible, but the backend is not nccl", "backend", choice.Name, "reason", choice.NotNCCL)
	}
	if j.debug {
		core.Debug("joined", slog.Int("rank", s.Rank()), slog.Int("size", s.Size()), slog.String("backend", choice.Name), slog.String("notNCCL", choice.NotNCCL))
	}
	return nil
}

// compareTerms returns every rank's offer, if their settings go together.
func (j *job) compareTerms(s engine.Setup, own terms) ([]backend.Offer, error) {
	data, _ := json.Marshal(own) // this type cannot fail
	all, err := s.AllGather(data)
	if err != nil {
		return nil, err
	}
	offers := make([]backend.Offer, len(all))
	var first, t terms
	for rank, data := range all {
		if rank == 0 || !slices.Equal(data, all[rank-1]) {
			if err := json.Unmarshal(data, &t); err != nil {
				return nil, fmt.Errorf("the settings of rank %d: %w", rank, err)
			}
		}
		switch offers[rank] = t.Offer; {
		case rank == 0:
			first = t
		case t.Check != first.Check:
			return nil, fmt.Errorf("%w on GOCCL_CHECK: it is %v on rank 0 and %v on rank %d", fault.ErrMismatch, first.Check, t.Check, rank)
		case t.BucketBytes != first.BucketBytes:
			return nil, fmt.Errorf("%w on GOCCL_BUCKET_SIZE: it is %d on rank 0 and %d on rank %d", fault.ErrMismatch, first.BucketBytes, t.BucketBytes, rank)
		}
	}
	return offers, nil
}

// openerFor returns how to open a communicator of the given world ranks, which include this one.
func (j *job) openerFor(ranks []int) core.Opener {
	if len(j.onMyNode(ranks)) == len(ranks) {
		return j.backend.WithinNode().Open
	}
	return j.backend.Open
}

func (j *job) closeAll(fate string) (err error) {
	j.mu.Lock()
	groups := slices.Collect(maps.Keys(j.groups))
	j.mu.Unlock()
	for _, g := range groups {
		err = errors.Join(err, g.close(fate))
	}
	return err
}
