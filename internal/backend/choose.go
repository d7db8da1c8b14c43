// Package backend chooses the engine for a job, and opens it for each communicator.
package backend

import (
	"fmt"
	"os"
	"slices"

	"github.com/goccl/goccl/cudart"
	ncclengine "github.com/goccl/goccl/internal/engine/nccl"
	"github.com/goccl/goccl/internal/engine/shm"
	"github.com/goccl/goccl/internal/engine/ucc"
	"github.com/goccl/goccl/internal/fault"
)

// Names lists the backends.
var Names = []string{ncclengine.Name, shm.Name, ucc.Name}

// MaxLocalRanks is the most ranks that a communicator may have on one machine.
const MaxLocalRanks = shm.MaxRanks

// Offer is what one rank brings to the choice.
type Offer struct {
	Forced  string // the backend that the user asks for, if any
	Machine int

	SeesGPU bool
	Device  int
	GPU     string // identifies the device
	NCCL    string // its version
	Lacks   string // why this rank cannot use nccl, or ""
}

// Probe finds a rank's GPU. devices is the user's choice by local rank, or nil.
func Probe(forced string, localRank int, devices []int) (Offer, error) {
	o := Offer{Forced: forced}
	if forced != "" && forced != ncclengine.Name {
		return o, nil
	}
	count, err := cudart.DeviceCount()
	if err != nil {
		o.Lacks = err.Error()
		return o, nil
	}
	o.SeesGPU = true
	switch {
	case devices != nil && localRank >= len(devices):
		return o, fault.Argument("Options.Devices has %d entries, want one for local rank %d", len(devices), localRank)
	case devices != nil && devices[localRank] >= count:
		return o, fault.Argument("Options.Devices[%d] is %d, want 0 to %d", localRank, devices[localRank], count-1)
	case devices != nil:
		o.Device = devices[localRank]
	case count > 1 && localRank >= count:
		o.Lacks = fmt.Sprintf("its node has more ranks than the %d GPUs that it sees", count)
		return o, nil
	case count > 1:
		o.Device = localRank
	}
	if err := o.identify(); err != nil {
		o.Lacks = err.Error()
	}
	return o, nil
}

func (o *Offer) identify() error {
	uuid, err := cudart.Device(o.Device).UUID()
	if err != nil {
		return err
	}
	version, err := ncclengine.Version()
	if err != nil {
		return err
	}
	o.GPU, o.NCCL = fmt.Sprint(uuid), version.String()
	if o.Forced == "" {
		return nil
	}
	// NCCL has two ways to put several ranks on one GPU, for tests. Whoever
	// forces it and uses one of them means to.
	if host := os.Getenv("NCCL_HOSTID"); host != "" {
		o.GPU += " of host " + host
	}
	if os.Getenv("NCCL_MULTI_RANK_GPU_ENABLE") == "1" {
		o.GPU = ""
	}
	return nil
}

// Choice is a job's backend.
type Choice struct {
	Name    string
	NotNCCL string // why it is not nccl, unless another was forced
}

// Choose picks the backend from every rank's offer, alike on all ranks.
func Choose(offers []Offer) (Choice, error) {
	forced := offers[0].Forced
	if other := slices.IndexFunc(offers, func(o Offer) bool { return o.Forced != forced }); other >= 0 {
		return Choice{}, fmt.Errorf("%w on the backend: rank 0 asks for %q and rank %d for %q", fault.ErrMismatch, forced, other, offers[other].Forced)
	}
	remote := slices.IndexFunc(offers, func(o Offer) bool { return o.Machine != offers[0].Machine })
	switch {
	case forced == shm.Name && remote >= 0:
		return Choice{}, fault.Unsupported("the shm backend needs all ranks on one machine, and rank %d is on another than rank 0", remote)
	case forced == shm.Name || forced == ucc.Name:
		return Choice{Name: forced}, nil
	}
	switch why := whyNotNCCL(offers); {
	case why == "":
		return Choice{Name: ncclengine.Name}, nil
	case forced != "":
		return Choice{}, fault.Unsupported("the nccl backend cannot be used: %s", why)
	case remote >= 0:
		return Choice{ucc.Name, why}, nil
	default:
		return Choice{shm.Name, why}, nil
	}
}

func whyNotNCCL(offers []Offer) string {
	ranksWhere := func(match func(Offer) bool) (ranks []int) {
		for rank, o := range offers {
			if match(o) {
				ranks = append(ranks, rank)
			}
		}
		return ranks
	}
	if rank := slices.IndexFunc(offers, func(o Offer) bool { return o.Lacks != "" }); rank >= 0 {
		lacks := offers[rank].Lacks
		return fault.Ranks(ranksWhere(func(o Offer) bool { return o.Lacks == lacks })) + ": " + lacks
	}
	used := map[string]bool{}
	for rank, o := range offers {
		switch {
		case o.NCCL != offers[0].NCCL:
			return fmt.Sprintf("rank 0 has NCCL %s and rank %d has %s", offers[0].NCCL, rank, o.NCCL)
		case used[o.GPU] && o.GPU != "":
			return fmt.Sprintf("%s share %s, and NCCL needs a GPU for each rank", fault.Ranks(ranksWhere(func(other Offer) bool { return other.GPU == o.GPU })), o.GPU)
		}
		used[o.GPU] = true
	}
	return ""
}
