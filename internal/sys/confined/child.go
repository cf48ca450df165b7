package confined

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// Parent is what a task can reach from its child process.
type Parent[Out any] struct {
	// Dial opens a connection to the parent's Access.Handler, whatever the address.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Progress sends an interim output. The first one must come after the work that needs much memory, since it lets another child start.
	Progress func(Out)
}

// Serve runs the task and exits if this process is its child, and otherwise returns at once.
// Call it from an init function, so that a program which embeds the task's package needs no code to support it.
func (t Task[In, Out]) Serve() {
	if os.Getenv(taskVariable) != t.Name {
		return
	}
	go limitMemory()
	session, err := yamux.Client(pipes{os.Stdin, os.Stdout}, sessionConfig())
	exitOnError(err)
	// What a library prints must not get into the session.
	os.Stdout = os.Stderr
	go func() {
		<-session.CloseChan()
		os.Exit(0)
	}()

	stream, err := session.Accept()
	exitOnError(err)
	var input In
	exitOnError(json.NewDecoder(stream).Decode(&input))
	var sending sync.Mutex
	send := func(next message[Out]) {
		sending.Lock()
		defer sending.Unlock()
		exitOnError(json.NewEncoder(stream).Encode(next))
	}
	output := t.Do(context.Background(), input, Parent[Out]{
		Dial:     func(context.Context, string, string) (net.Conn, error) { return session.Open() },
		Progress: func(interim Out) { send(message[Out]{Output: interim}) },
	})
	send(message[Out]{Output: output, Final: true})
	select {}
}

func exitOnError(err error) {
	if err != nil {
		os.Exit(1)
	}
}

// limitMemory exits when the memory limit is exceeded.
func limitMemory() {
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	debug.SetMemoryLimit(memoryLimit * 3 / 4)
	for range time.Tick(10 * time.Millisecond) {
		metrics.Read(heap)
		if heap[0].Value.Uint64()+heap[1].Value.Uint64() > memoryLimit {
			os.Exit(outOfMemory)
		}
	}
}
