// Conform is one rank of the conformance suite, for gpu-check to start where
// ranks must share a GPU, which the suite's own tests do not ask of NCCL.
package main

import (
	"context"
	"errors"
	"log"

	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/internal/conformance"
)

func main() {
	ctx := context.Background()
	world, err := group.Init(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	err = conformance.Run(ctx, world, conformance.Config{Memory: conformance.Device, Scale: conformance.Minimal})
	if err = errors.Join(err, world.Close()); err != nil {
		log.Fatal(err)
	}
}
