package crash

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestCreatingAndDeletingLeaksNoGoroutineConnectionOrFile(t *testing.T) {
	const together = 10
	cycles := 20
	if os.Getenv("SLIPWAY_TEST_ALL") != "" {
		cycles = 200
	}
	e := testenv.New(t, nil)
	round := func(first int) {
		for i := range together {
			e.Apply("Cluster", fmt.Sprint("c", first+i), shape{1, 1, "a"}.spec())
		}
		for i := range together {
			e.Await(fmt.Sprint("c", first+i), v1.ClusterReady, "")
			e.Delete("Cluster", fmt.Sprint("c", first+i))
		}
		for i := range together {
			e.AwaitGone("Cluster", fmt.Sprint("c", first+i))
		}
	}
	// The file descriptors include the connections.
	count := func() (goroutines, descriptors, files int) {
		open, err := os.ReadDir("/dev/fd")
		e.Must(err)
		_ = filepath.WalkDir(string(e.Home()), func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files++
			}
			return nil
		})
		return runtime.NumGoroutine(), len(open), files
	}
	round(0)
	goroutines, descriptors, files := count()
	for first := together; first <= cycles; first += together {
		round(first)
	}
	await.Nil(t, func() error {
		// This margin allows for work in progress. A leak of one per cycle would far exceed it.
		if g, d, f := count(); g > goroutines+5 || d > descriptors+2 || f > files {
			return fmt.Errorf("there were %d goroutines, %d descriptors and %d files, and are %d, %d and %d", goroutines, descriptors, files, g, d, f)
		}
		return nil
	})
	if left := e.SecretNames(); len(left) > 0 {
		t.Errorf("the Secrets %v are left", left)
	}
}
