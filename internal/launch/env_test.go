package launch

import (
	"errors"
	"strings"
	"testing"

	"github.com/goccl/goccl/internal/fault"
)

// detect reads "A=1;B=2". A later value replaces an earlier one.
func detect(text string) (Env, error) {
	env := map[string]string{}
	for entry := range strings.SplitSeq(text, ";") {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return Detect(func(name string) string { return env[name] })
}

const (
	byHand   = "RANK and WORLD_SIZE"
	pair     = "RANK=1;WORLD_SIZE=2;"
	torchrun = "RANK=5;WORLD_SIZE=8;LOCAL_RANK=1;LOCAL_WORLD_SIZE=4;GROUP_RANK=1;MASTER_ADDR=n0;MASTER_PORT=1234;" +
		"TORCHELASTIC_RUN_ID=none;TORCHELASTIC_USE_AGENT_STORE=True;"
	mpirun = "OMPI_COMM_WORLD_RANK=1;OMPI_COMM_WORLD_SIZE=4;OMPI_COMM_WORLD_LOCAL_RANK=2;OMPI_COMM_WORLD_LOCAL_SIZE=4;" +
		"OMPI_COMM_WORLD_NODE_RANK=2;PMIX_NAMESPACE=job@1;"
	mpiexec = "PMI_RANK=3;PMI_SIZE=4;MPI_LOCALRANKID=1;MPI_LOCALNRANKS=2;"
	sbatch  = "SLURM_JOB_ID=10;SLURM_PROCID=0;SLURM_NTASKS=16;SLURM_NODELIST=a[1-9];"
	srun    = sbatch + "SLURM_STEP_ID=2;SLURM_PROCID=4;SLURM_STEP_NUM_TASKS=5;SLURM_LOCALID=0;SLURM_NODEID=2;" +
		"SLURM_STEP_TASKS_PER_NODE=2(x2),1;SLURM_STEP_NODELIST=n[08-10];"
)

var accepted = []struct {
	name, env string
	want      Env
}{
	{"alone", "", Env{"", 0, 1, -1, "", "", 0, "", false}},
	{"an address alone", "MASTER_ADDR=n0;MASTER_PORT=x;WORLD_SIZE=1", Env{"", 0, 1, -1, "", "", 0, "", false}},
	{"one rank", "RANK=0;WORLD_SIZE=1", Env{byHand, 0, 1, -1, "", "", 0, "", false}},
	{"stray spaces", "RANK= 1;WORLD_SIZE=02\r\n;MASTER_ADDR=\tn0 ;MASTER_PORT= 80 ", Env{byHand, 1, 2, -1, "", "n0", 80, "", false}},
	{"port in address", pair + "MASTER_ADDR=[fd00::1]:80", Env{byHand, 1, 2, -1, "", "fd00::1", 80, "", false}},
	{"wildcard", pair + "MASTER_ADDR=0.0.0.0", Env{byHand, 1, 2, -1, "", "", 29500, "", false}},
	{"one machine", pair + "LOCAL_WORLD_SIZE=2;MASTER_ADDR=n0", Env{byHand, 1, 2, -1, "0", "127.0.0.1", 29500, "", false}},
	{"node from local rank", "RANK=5;WORLD_SIZE=6;LOCAL_RANK=2;MASTER_ADDR=::1", Env{byHand, 5, 6, 2, "3", "::1", 29500, "", false}},
	{"torchrun", torchrun, Env{"torchrun", 5, 8, 1, "1", "n0", 1234, "", true}},
	{"torchrun without store", torchrun + "TORCHELASTIC_USE_AGENT_STORE=False", Env{"torchrun", 5, 8, 1, "1", "n0", 1234, "", false}},
	{"torchrun within others", srun + mpirun + torchrun + "NODE_RANK=7", Env{"torchrun", 5, 8, 1, "1", "n0", 1234, "", true}},
	{"Bagua", pair + "NODE_RANK=1;LOCAL_RANK=0;BAGUA_SERVICE_PORT=29501;MASTER_ADDR=n0", Env{"Bagua", 1, 2, 0, "1", "n0", 29500, "", false}},
	{"Open MPI", mpirun, Env{"Open MPI", 1, 4, 2, "", "127.0.0.1", 0, "ompi job@1", false}},
	{"Open MPI within Slurm", srun + mpirun + "MASTER_PORT=80", Env{"Open MPI", 1, 4, 2, "", "127.0.0.1", 80, "ompi job@1", false}},
	{"Hydra within Slurm", srun + mpiexec + "MASTER_ADDR=n0", Env{"Hydra", 3, 4, 1, "", "n0", 29500, "", false}},
	{"Hydra with a port", "PMI_ID=1;PMI_PORT=h:1;WORLD_SIZE=2;MASTER_ADDR=n0", Env{"Hydra", 1, 2, -1, "", "n0", 29500, "", false}},
	{"batch script", sbatch, Env{"", 0, 1, -1, "", "", 0, "", false}},
	{"salloc's shell", sbatch + "SLURM_STEP_ID=4294967290", Env{"", 0, 1, -1, "", "", 0, "", false}},
	{"srun", srun, Env{"Slurm", 4, 5, 0, "2", "n08", 20372, "slurm 10.2", false}},
	{"srun with PMI", srun + "PMI_RANK=4;PMI_SIZE=5;WORLD_SIZE=16;MASTER_ADDR=ib0;MASTER_PORT=80", Env{"Slurm", 4, 5, 0, "2", "ib0", 80, "slurm 10.2", false}},
	{"srun on one node", srun + "SLURM_NODEID=0;SLURM_STEP_TASKS_PER_NODE=5", Env{"Slurm", 4, 5, 0, "0", "127.0.0.1", 0, "slurm 10.2", false}},
	{"Kubernetes", "JOB_COMPLETION_INDEX=2;WORLD_SIZE=3;MASTER_ADDR=job-0.svc", Env{"Kubernetes", 2, 3, -1, "", "job-0.svc", 29500, "", false}},
	{"other PMI", "PMI_RANK=1;PMI_SIZE=2;MASTER_ADDR=n0", Env{"PMI", 1, 2, -1, "", "n0", 29500, "", false}},
}

func TestDetect(t *testing.T) {
	for _, c := range accepted {
		if got, err := detect(c.env); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v\nwant %+v", c.name, got, err, c.want)
		}
	}
}

var refused = map[string]string{
	"RANK=1":                         "WORLD_SIZE is not set, want a whole number from 1",
	"WORLD_SIZE=4":                   "RANK is not set, want a whole number from 0 to 3",
	"RANK=2;WORLD_SIZE=2":            `RANK is "2", want a whole number from 0 to 1`,
	"RANK=-1;WORLD_SIZE=2":           `RANK is "-1"`,
	"RANK=0;WORLD_SIZE=two":          `WORLD_SIZE is "two"`,
	"RANK=0;WORLD_SIZE=0":            `WORLD_SIZE is "0"`,
	"RANK=0;WORLD_SIZE=9999999999":   "to 262144",
	pair:                             "MASTER_ADDR is not set, want the name or address of rank 0's machine",
	torchrun + "LOCAL_RANK=4":        "LOCAL_WORLD_SIZE is 4",
	torchrun + "LOCAL_WORLD_SIZE=9":  `LOCAL_WORLD_SIZE is "9", want a whole number from 1 to 8`,
	torchrun + "GROUP_RANK=x":        `GROUP_RANK is "x"`,
	torchrun + "MASTER_PORT=0":       `MASTER_PORT is "0", want a whole number from 1 to 65535`,
	torchrun + "MASTER_ADDR=n0:80":   `MASTER_PORT is "1234", want 80`,
	torchrun + "MASTER_ADDR=tcp://a": `MASTER_ADDR is "tcp://a", want a host name`,

	mpirun + "OMPI_COMM_WORLD_LOCAL_SIZE=3": "mpirun -x MASTER_ADDR=",
	mpiexec:                                 "mpiexec -genv MASTER_ADDR",
	"PMI_ID=1;PMI_PORT=h:1":                 "WORLD_SIZE is not set",
	srun + "SLURM_STEP_NODELIST=":           "MASTER_ADDR is not set",
	srun + "SLURM_PROCID=0":                 "MASTER_ADDR is not set",
	srun + "SLURM_STEP_NODELIST=n[1":        `SLURM_STEP_NODELIST is "n[1"`,
	srun + "SLURM_NODEID=3":                 "that cover node 3",
	"JOB_COMPLETION_INDEX=0":                "WORLD_SIZE is not set",
	"JOB_COMPLETION_INDEX=0;WORLD_SIZE=2":   "MASTER_ADDR is not set",
}

func TestDetectNamesTheVariable(t *testing.T) {
	for env, want := range refused {
		if _, err := detect(env); !errors.Is(err, fault.ErrArgument) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an ErrArgument with %q", env, err, want)
		}
	}
}

func TestIdentifiesCoversEveryLauncher(t *testing.T) {
	for _, c := range accepted {
		var left []string
		for entry := range strings.SplitSeq(c.env, ";") {
			if name, _, _ := strings.Cut(entry, "="); !Identifies(name) {
				left = append(left, entry)
			}
		}
		if got, err := detect(strings.Join(left, ";")); err != nil || got.Launcher != "" {
			t.Errorf("%s: %q still gives %+v, %v", c.name, left, got, err)
		}
	}
}

func FuzzDetect(f *testing.F) {
	for _, c := range accepted {
		f.Add(c.env)
	}
	for env := range refused {
		f.Add(env)
	}
	f.Fuzz(func(t *testing.T, text string) {
		e, err := detect(text)
		if err != nil {
			if !errors.Is(err, fault.ErrArgument) {
				t.Errorf("%v is no ErrArgument", err)
			}
			return
		}
		if e.Rank < 0 || e.Rank >= e.Size || e.Size > MaxSize || e.LocalRank < -1 || e.LocalRank >= e.Size || e.port < 0 || e.port > 65535 {
			t.Errorf("accepted %+v", e)
		}
		if _, port, ok := ParseAddress(e.Host); e.Host != "" && (!ok || port != 0) {
			t.Errorf("Host is %q", e.Host)
		}
	})
}
