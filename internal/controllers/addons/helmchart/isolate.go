package helmchart

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"time"
)

// A chart is a tenant's code, which may loop forever or use any amount of memory. So it runs in a child process, within these limits.
const (
	timeLimit     = 2 * time.Minute
	memoryLimit   = 512 << 20
	childVariable = "SLIPWAY_RENDER_CHART"
	// outOfMemory is the exit status of a process that has exceeded the memory limit.
	outOfMemory = 3
)

// childSlots limits how many child processes run at a time.
var childSlots = make(chan struct{}, 2)

// ErrRefused means that trying again would not help.
var ErrRefused = errors.New("the chart is refused")

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return ErrRefused }

type task struct {
	Render *Release
	Search *search
}

type outcome struct{ Text, Problem string }

// The child process is the running binary itself, so a program that embeds the provisioner needs no code to support it.
func init() {
	if os.Getenv(childVariable) == "" {
		return
	}
	go enforceLimits()
	var t task
	var out outcome
	err := json.NewDecoder(os.Stdin).Decode(&t)
	if err == nil && t.Render != nil {
		out.Text, err = t.Render.render()
	} else if err == nil && t.Search != nil {
		out.Text, err = t.Search.find()
	}
	if err != nil {
		out.Problem = strings.Join(strings.Fields(err.Error()), " ")
	}
	_ = json.NewEncoder(os.Stdout).Encode(out)
	os.Exit(0)
}

// enforceLimits exits when the memory limit is exceeded. It also exits well after the time limit, in case the parent process has died.
func enforceLimits() {
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	started := time.Now()
	debug.SetMemoryLimit(memoryLimit * 3 / 4)
	for range time.Tick(10 * time.Millisecond) {
		metrics.Read(heap)
		if heap[0].Value.Uint64()+heap[1].Value.Uint64() > memoryLimit {
			os.Exit(outOfMemory)
		}
		if time.Since(started) > 2*timeLimit {
			os.Exit(1)
		}
	}
}

// isolated runs a task in a child process, and returns its output.
func isolated(ctx context.Context, t task) (string, error) {
	input, err := json.Marshal(t)
	program := "/proc/self/exe"
	if err == nil && runtime.GOOS != "linux" {
		program, err = os.Executable()
	}
	if err != nil {
		return "", err
	}
	select {
	case childSlots <- struct{}{}:
		defer func() { <-childSlots }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	limited, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	cmd := exec.CommandContext(limited, program)
	cmd.Env = []string{childVariable + "=1"}
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	var out outcome
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case limited.Err() != nil:
		return "", refusal(fmt.Sprintf("reading it takes more than %s", timeLimit))
	case cmd.ProcessState.ExitCode() == outOfMemory:
		return "", refusal(fmt.Sprintf("reading it takes more than %d MiB of memory", memoryLimit>>20))
	case err != nil:
		return "", fmt.Errorf("the process that reads it has exited: %w", err)
	}
	if err := json.Unmarshal(output, &out); err != nil {
		return "", err
	}
	if out.Problem != "" {
		return "", refusal(out.Problem)
	}
	return out.Text, nil
}
