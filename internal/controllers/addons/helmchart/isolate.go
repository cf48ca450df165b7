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

// A chart is a tenant's program, and may never end or never stop growing. So it runs in a process of its own, within these limits.
const (
	timeLimit   = 2 * time.Minute
	memoryLimit = 512 << 20
	childMark   = "SLIPWAY_RENDER_CHART"
	// outOfMemory is the exit status of a process that has passed the limit.
	outOfMemory = 3
)

// turns bounds how many such processes run at a time.
var turns = make(chan struct{}, 2)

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

// The process is whichever program has this package, so that one which embeds the provisioner needs no line for it.
func init() {
	if os.Getenv(childMark) == "" {
		return
	}
	go watch()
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

// watch also ends a process whose parent has gone.
func watch() {
	heap, started := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}, time.Now()
	debug.SetMemoryLimit(memoryLimit * 3 / 4)
	for range time.Tick(10 * time.Millisecond) {
		if metrics.Read(heap); heap[0].Value.Uint64()+heap[1].Value.Uint64() > memoryLimit {
			os.Exit(outOfMemory)
		}
		if time.Since(started) > 2*timeLimit {
			os.Exit(1)
		}
	}
}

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
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	limited, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	cmd := exec.CommandContext(limited, program)
	cmd.Env, cmd.Stdin = []string{childMark + "=1"}, bytes.NewReader(input)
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
		return "", fmt.Errorf("the process that reads it has ended: %w", err)
	}
	if err := json.Unmarshal(output, &out); err != nil {
		return "", err
	}
	if out.Problem != "" {
		return "", refusal(out.Problem)
	}
	return out.Text, nil
}
