package store_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/goccl/goccl/store"
)

func ExampleServe() {
	ctx := context.Background()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	var memory store.Memory
	defer store.Serve(l, &memory).Close()

	client, err := store.Dial(ctx, l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if err := client.Set(ctx, "greeting", []byte("hello")); err != nil {
		log.Fatal(err)
	}
	value, err := memory.Get(ctx, "greeting")
	fmt.Println(string(value), err)
	// Output: hello <nil>
}
