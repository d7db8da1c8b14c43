//go:build !race && (amd64 || arm64)

package reduce

func raceRead([]byte) {}

func raceWrite([]byte) {}
