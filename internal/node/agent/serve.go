package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/agenthttp"
)

// Serve runs the host's agent at its standard paths until ctx ends.
func Serve(ctx context.Context) error {
	syscall.Umask(0o022)
	if _, err := os.Stat(leaveLog); err == nil {
		err = startLeaving()
		<-ctx.Done()
		return err
	}
	digest, err := ownDigest()
	if err != nil {
		return err
	}
	boot, err := bootID()
	if err != nil {
		return err
	}
	a, err := New(Options{
		DataDir: agentapi.DataDir, LogDir: agentapi.LogDir, EtcdDir: agentapi.EtcdDir,
		SharedBlobs: agentapi.SharedBlobDir, SHA256: digest, BootID: boot,
		Replace: func(program string) error {
			return syscall.Exec(program, append([]string{program}, os.Args[1:]...), os.Environ())
		},
	})
	if err != nil {
		return err
	}
	lock := flock.New(filepath.Join(agentapi.DataDir, "agent.lock"))
	if locked, err := lock.TryLock(); !locked {
		return errors.Join(errors.New("another agent runs on this host"), err)
	}
	defer func() { _ = lock.Unlock() }()
	log, err := os.OpenFile(filepath.Join(agentapi.LogDir, LogName+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	logrus.SetOutput(log)
	logrus.SetLevel(logrus.InfoLevel)

	if err := installCommand(a.facts); err != nil {
		logrus.WithError(err).Warnf("Cannot install %s; run %s instead", command, agentapi.Binary)
	}
	dir := filepath.Dir(agentapi.Socket)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700), os.RemoveAll(agentapi.Socket)); err != nil {
		return err
	}
	listener, err := net.Listen("unix", agentapi.Socket)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: agenthttp.Handler(a), ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	defer func() { _ = server.Close() }()
	go func() { _ = server.Serve(listener) }()
	go runTunnel(ctx)
	return a.Run(ctx)
}

func ownDigest() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	if name := filepath.Base(program); blobs.Valid(name) {
		return name, nil
	}
	digest, _, err := blobs.Sum(program)
	if err != nil {
		return "", fmt.Errorf("read the agent's own binary: %w", err)
	}
	return digest, nil
}

// ReadProgram implements agentapi.ProgramReader.
func (a *Agent) ReadProgram(_ context.Context, use func(io.Reader) error) error {
	// Read the running binary, not its blob: a sandbox node loses the blob when the server's cache is deleted.
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	return use(program)
}
