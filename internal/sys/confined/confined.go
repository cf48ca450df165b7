// Package confined runs a tenant's code, which may loop forever or use any amount of memory, in a child process with limits.
//
// The child is the running binary itself. It has no environment, and talks to its parent only over its standard input and output,
// so it can do nothing more once the parent has died.
package confined

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// quietLimit is how long a child may work without a sign of progress.
	quietLimit  = 2 * time.Minute
	memoryLimit = 512 << 20
	// taskVariable names the task that a child runs.
	taskVariable = "SLIPWAY_CONFINED_TASK"
	// outOfMemory is the exit status of a child that has exceeded the memory limit.
	outOfMemory = 3
)

var (
	// childSlots limits the number of children. computeSlots limits those that have not reported progress, and so may use all their memory.
	childSlots   = make(chan struct{}, 12)
	computeSlots = make(chan struct{}, 2)
)

var (
	// ErrAborted means that a child has crashed, or has been stopped because it exceeded a limit.
	ErrAborted = errors.New("its process was aborted")
	// ErrMemory is the ErrAborted that the same task would get again.
	ErrMemory = fmt.Errorf("%w, because it takes more than %d MiB of memory", ErrAborted, memoryLimit>>20)
)

// Task is work that runs in a child process. Its input and output must be encodable as JSON.
type Task[In, Out any] struct {
	// Name is unique in the binary.
	Name string
	// Do runs in the child.
	Do func(context.Context, In, Parent[Out]) Out
}

// Access is what a parent offers to its child. The zero value offers nothing.
type Access[Out any] struct {
	// Handler serves the connections that the child opens.
	Handler http.Handler
	// Progress receives the child's interim outputs.
	Progress func(Out)
}

// message is what a child sends on the first stream.
type message[Out any] struct {
	Output Out
	Final  bool
}

// Run runs the task in a child process, and returns its output. The child has exited when it returns.
func (t Task[In, Out]) Run(ctx context.Context, input In, access Access[Out]) (output Out, err error) {
	freeChild, err := acquire(ctx, childSlots)
	if err != nil {
		return output, err
	}
	defer freeChild()
	freeCompute, err := acquire(ctx, computeSlots)
	if err != nil {
		return output, err
	}
	defer freeCompute()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	watchdog := time.AfterFunc(quietLimit, func() { stop(fmt.Errorf("%w, because it has made no progress for %s", ErrAborted, quietLimit)) })
	defer watchdog.Stop()
	child, session, err := start(ctx, t.Name)
	if err != nil {
		return output, err
	}
	if access.Handler != nil {
		server := serve(session, access.Handler, func() { watchdog.Reset(quietLimit) })
		defer func() { _ = server.Close() }()
	}
	output, err = converse(session, input, func(interim Out) {
		freeCompute()
		watchdog.Reset(quietLimit)
		if access.Progress != nil {
			access.Progress(interim)
		}
	})
	// The child exits when its input is closed.
	_ = session.Close()
	exit := child.Wait()
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return output, context.Cause(ctx)
	case child.ProcessState.ExitCode() == outOfMemory:
		return output, ErrMemory
	}
	return output, fmt.Errorf("%w: %w", ErrAborted, cmp.Or(exit, err))
}

func acquire(ctx context.Context, slots chan struct{}) (free func(), err error) {
	select {
	case slots <- struct{}{}:
		return sync.OnceFunc(func() { <-slots }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func start(ctx context.Context, task string) (child *exec.Cmd, session *yamux.Session, err error) {
	// This path still works after the binary has been replaced.
	program := "/proc/self/exe"
	if runtime.GOOS != "linux" {
		if program, err = os.Executable(); err != nil {
			return nil, nil, err
		}
	}
	child = exec.CommandContext(ctx, program)
	child.Env = []string{taskVariable + "=" + task}
	child.Dir = "/"
	input, inputErr := child.StdinPipe()
	output, outputErr := child.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, nil, err
	}
	if session, err = yamux.Server(pipes{output, input}, sessionConfig()); err != nil {
		return nil, nil, err
	}
	return child, session, child.Start()
}

// serve serves the child's requests. One that changes something counts as progress. A read does not, since a template can read in a loop.
func serve(session *yamux.Session, handler http.Handler, progressed func()) *http.Server {
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			progressed()
		}
		handler.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(session) }()
	return server
}

// converse sends the input, and reads outputs up to the final one.
func converse[In, Out any](session *yamux.Session, input In, progress func(Out)) (none Out, err error) {
	stream, err := session.Open()
	if err != nil {
		return none, err
	}
	if err := json.NewEncoder(stream).Encode(input); err != nil {
		return none, err
	}
	for messages := json.NewDecoder(stream); ; {
		var next message[Out]
		if err := messages.Decode(&next); err != nil || next.Final {
			return next.Output, err
		}
		progress(next.Output)
	}
}

// pipes joins the two directions between a parent and its child.
type pipes struct {
	io.ReadCloser
	out io.WriteCloser
}

func (p pipes) Write(data []byte) (int, error) { return p.out.Write(data) }
func (p pipes) Close() error                   { return errors.Join(p.out.Close(), p.ReadCloser.Close()) }

// sessionConfig has no timeouts of its own, since a pipe is closed when its peer dies, and a busy machine must not look like a dead peer.
func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = 2 * quietLimit
	config.StreamOpenTimeout = 0
	return config
}
