package kernel

// This file repeats the constants and structs of the CUDA sources.

const (
	// MaxRanks is the size of the largest team: one GB200 NVL72 rack.
	MaxRanks = 72

	// MaxBlocks is the most blocks that a collective runs.
	MaxBlocks = 24

	// ControlBytes is the size of each rank's control memory, for a team of any size.
	ControlBytes = scratchOffset + MaxBlocks*2*maxShare*slotBytes

	// Channels is the number of independent signal channels.
	Channels = 32
)

const (
	slotBytes      = 16
	warpThreads    = 32
	maxThreads     = 512
	slotsPerThread = 4
	maxShare       = slotsPerThread * maxThreads
	scratchOffset  = 16384

	counterBytes   = 8 // the signals sent to one peer, and those taken from it
	barrierChannel = Channels
)

// SignalBytes returns the size of each rank's signal memory.
func SignalBytes(ranks int) int { return (Channels + 1) * ranks * counterBytes }

// collectiveArgs is struct Collective.
type collectiveArgs struct {
	status, recv, bytes uint64
	rank, size          uint32
	dtype, divisor      uint32
	share, inPlace      uint32
	control, sources    [MaxRanks]uint64
}

// signalArgs is struct Signal.
type signalArgs struct {
	status             uint64
	rank, first, count uint32
	row, put, wait     uint32
	counters           [MaxRanks]uint64
}
