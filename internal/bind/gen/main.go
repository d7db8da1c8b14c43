// Command gen writes the raw package of every table. It runs in internal/bind.
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/goccl/goccl/internal/bind/tables"
)

func main() {
	for _, table := range tables.All {
		files, err := table.Generate()
		if err != nil {
			log.Fatal(err)
		}
		if err := os.MkdirAll(table.Package, 0o755); err != nil {
			log.Fatal(err)
		}
		for name, content := range files {
			if err := os.WriteFile(filepath.Join(table.Package, name), content, 0o644); err != nil {
				log.Fatal(err)
			}
		}
	}
}
