package launch

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// RunID is the TORCHELASTIC_RUN_ID by which a rank knows that goccl run started it.
const RunID = "goccl-run"

// families lists the launchers, innermost first: srun starts torchrun or
// mpirun, and its variables are inherited. All values come from one family.
var families = []func(*vars) (placement, bool){
	torchStyle, openMPI, hydra, slurm, kubernetes, barePMI, halfSet,
}

// placement is what one family of variables says.
type placement struct {
	Env
	localSize   int    // -1 if unknown
	named       bool   // ranks on one machine can find a socket name in common
	forward     string // how users pass MASTER_ADDR through this launcher
	defaultHost func() string
	defaultPort int
}

// place reads the variables that every family has. An empty name is one that it lacks.
func (v *vars) place(launcher, rank, size, localRank, localSize string) placement {
	p := placement{Env: Env{Launcher: launcher, LocalRank: -1}, localSize: -1, defaultPort: DefaultPort}
	p.Size = v.number(size, 1, MaxSize, "the number of ranks")
	p.Rank = v.number(rank, 0, p.Size-1, fmt.Sprintf("this process's rank; %s is %d", size, p.Size))
	bound, count := size, p.Size
	if localSize != "" && v.has(localSize) {
		p.localSize = v.number(localSize, 1, p.Size, fmt.Sprintf("the ranks on this node; %s is %d", size, p.Size))
		bound, count = localSize, p.localSize
	}
	if localRank != "" {
		p.LocalRank = v.optional(localRank, 0, count-1, fmt.Sprintf("the rank within this node; %s is %d", bound, count))
	}
	return p
}

// torchStyle covers torchrun, goccl run, Bagua and variables set by hand.
func torchStyle(v *vars) (placement, bool) {
	if !v.has("RANK") || !v.has("WORLD_SIZE") {
		return placement{}, false
	}
	launcher := "RANK and WORLD_SIZE"
	switch {
	case v.text("TORCHELASTIC_RUN_ID") == RunID:
		launcher = "goccl run"
	case v.has("TORCHELASTIC_RUN_ID"):
		launcher = "torchrun"
	case v.has("BAGUA_SERVICE_PORT"):
		launcher = "Bagua"
	}
	p := v.place(launcher, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
	p.agent = v.text("TORCHELASTIC_USE_AGENT_STORE") == "True"
	switch {
	case v.has("GROUP_RANK"):
		p.Node = v.node("GROUP_RANK")
	case v.has("NODE_RANK"):
		p.Node = v.node("NODE_RANK")
	case p.localSize == p.Size:
		p.Node = "0"
	case p.LocalRank >= 0:
		p.Node = strconv.Itoa(p.Rank - p.LocalRank)
	}
	return p, true
}

func (v *vars) node(name string) string {
	return strconv.Itoa(v.number(name, 0, math.MaxInt, "this node's index"))
}

func openMPI(v *vars) (placement, bool) {
	const prefix = "OMPI_COMM_WORLD_"
	if !v.has(prefix + "RANK") {
		return placement{}, false
	}
	p := v.place("Open MPI", prefix+"RANK", prefix+"SIZE", prefix+"LOCAL_RANK", prefix+"LOCAL_SIZE")
	p.forward = "mpirun -x MASTER_ADDR=HOST"
	if id := v.text("PMIX_NAMESPACE"); id != "" {
		p.job, p.named = "ompi "+id, true
	}
	return p, true
}

// hydra is MPICH's and Intel MPI's launcher. PMI_RANK alone does not identify
// it, since srun --mpi=pmi2 sets that too.
func hydra(v *vars) (placement, bool) {
	rank, size := "PMI_RANK", "PMI_SIZE"
	switch {
	case v.has(rank) && v.has("MPI_LOCALRANKID"):
	case v.has("PMI_ID") && v.has("PMI_PORT"): // mpiexec -pmi-port tells no size
		rank, size = "PMI_ID", "WORLD_SIZE"
	default:
		return placement{}, false
	}
	p := v.place("Hydra", rank, size, "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
	p.forward, p.named = "mpiexec -genv MASTER_ADDR HOST", true
	return p, true
}

func kubernetes(v *vars) (placement, bool) {
	if !v.has("JOB_COMPLETION_INDEX") {
		return placement{}, false
	}
	p := v.place("Kubernetes", "JOB_COMPLETION_INDEX", "WORLD_SIZE", "", "")
	p.forward = "JOB-0.SERVICE in the manifest"
	return p, true
}

func barePMI(v *vars) (placement, bool) {
	if !v.has("PMI_RANK") {
		return placement{}, false
	}
	return v.place("PMI", "PMI_RANK", "PMI_SIZE", "", ""), true
}

// halfSet refuses RANK or WORLD_SIZE without the other: each process would
// otherwise run alone and report success. A batch script that exports
// WORLD_SIZE for its steps never gets here from a step.
func halfSet(v *vars) (placement, bool) {
	if !v.has("RANK") && (!v.has("WORLD_SIZE") || v.text("WORLD_SIZE") == "1") {
		return placement{}, false
	}
	return v.place("", "RANK", "WORLD_SIZE", "", ""), true
}

// Identifies reports whether a variable tells a process its rank, its node or
// its store. A launcher that sets RANK and WORLD_SIZE must not pass these on.
func Identifies(name string) bool {
	switch name {
	case "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE",
		"NODE_RANK", "ROLE_NAME", "ROLE_RANK", "ROLE_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT",
		"MPI_LOCALRANKID", "MPI_LOCALNRANKS", "SLURM_PROCID", "SLURM_LOCALID", "JOB_COMPLETION_INDEX":
		return true
	}
	for _, prefix := range []string{"TORCHELASTIC_", "OMPI_COMM_WORLD_", "PMI_", "PMIX_"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}
