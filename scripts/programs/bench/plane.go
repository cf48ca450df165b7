package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/internal/sys/loopback"
)

// plane is the embedded plane's etcd, API server and garbage collector, with servers that the benchmark starts itself.
type plane struct {
	*bench
	*client.Client
	home     home.Dir
	attended *embedded.Attended
	servers  []*server
}

// onPlane runs a round on a new plane with one server.
func (b *bench) onPlane(ctx context.Context, round func(*plane, *server) (figures, error)) (_ figures, err error) {
	dir, err := os.MkdirTemp(b.dir, "plane-")
	if err != nil {
		return nil, err
	}
	p := &plane{bench: b, home: home.Dir(dir)}
	programs := map[string]string{embedded.Server: b.program, embedded.APIServer: b.blob(embedded.APIServer),
		embedded.ControllerManager: b.blob(embedded.ControllerManager)}
	if p.attended, err = (embedded.Plane{Home: p.home}).Attend(ctx, embedded.State{Version: b.release.Version, Programs: programs}); err != nil {
		return nil, err
	}
	defer func() {
		for _, s := range p.servers {
			s.kill()
		}
		err = errors.Join(err, p.attended.Stop(context.WithoutCancel(ctx)), os.RemoveAll(dir))
	}()
	if err := errors.Join(p.attended.Run(ctx, embedded.Etcd, embedded.APIServer), os.Mkdir(p.home.Simulated(), 0o700)); err != nil {
		return nil, err
	}
	to, err := (&target.Flags{Kubeconfig: p.home.Kubeconfig()}).Connect()
	if err != nil {
		return nil, err
	}
	p.Client = to.Client
	s, err := p.startServer(ctx, "first", "/caughtup")
	if err == nil {
		err = p.attended.Run(ctx, embedded.Etcd, embedded.APIServer, embedded.ControllerManager)
	}
	if err == nil {
		_, err = p.readAtRest(ctx, s)
	}
	if err != nil {
		return nil, err
	}
	return round(p, s)
}

// server is one `slipway serve`.
type server struct {
	cmd  *exec.Cmd
	port int
}

// startServer returns once the given path responds. Each name has its own state directory, and all share the same simulated machines.
func (p *plane) startServer(ctx context.Context, name, ready string) (*server, error) {
	s, own := &server{}, home.Dir(filepath.Join(string(p.home), name))
	if _, err := os.Stat(string(own)); err != nil {
		if err := errors.Join(os.Mkdir(string(own), 0o700), os.Symlink(p.home.Simulated(), own.Simulated())); err != nil {
			return nil, err
		}
	}
	if err := loopback.Ports(&s.port); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(cmp.Or(p.profiles, string(own)), name+".log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	s.cmd = exec.Command(p.program, "serve", "--kubeconfig", p.home.Kubeconfig(), "--profiling",
		"--enable-driver=sandbox,simulated", fmt.Sprint("--listen=127.0.0.1:", s.port))
	s.cmd.Env, s.cmd.Stderr = p.environment(string(own)), log
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	p.servers = append(p.servers, s)
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	return s, until(ctx, 200*time.Millisecond, func() error { _, err := s.get(ctx, ready); return err })
}

func (s *server) kill() {
	if s.cmd.ProcessState == nil {
		_, _ = s.cmd.Process.Kill(), s.cmd.Wait()
	}
}

func (s *server) get(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", s.port, path), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, bytes.TrimSpace(body))
	}
	return body, err
}

// profile starts a CPU profile of the server, if profiles were requested.
func (p *plane) profile(ctx context.Context, s *server, name string, length time.Duration) (wait func() error) {
	var group errgroup.Group
	if p.profiles != "" {
		group.Go(func() error {
			profile, err := s.get(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", length.Seconds()))
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(p.profiles, name+".pprof"), profile, 0o644)
		})
	}
	return group.Wait
}

// profileUntil is like profile, for work of unknown length. It writes a numbered file for every ten seconds, so that early and late
// profiles can be compared.
func (p *plane) profileUntil(ctx context.Context, s *server, name string) (stop func() (wait func() error)) {
	var group errgroup.Group
	var stopped atomic.Bool
	group.Go(func() error {
		if p.profiles == "" {
			return nil
		}
		earlier, err := fs.Glob(os.DirFS(p.profiles), name+".cpu-*.pprof")
		for _, file := range earlier {
			err = errors.Join(err, os.Remove(filepath.Join(p.profiles, file)))
		}
		for n := 0; err == nil && !stopped.Load(); n++ {
			err = p.profile(ctx, s, fmt.Sprintf("%s.cpu-%03d", name, n), 10*time.Second)()
		}
		return err
	})
	return func() func() error {
		stopped.Store(true)
		return group.Wait
	}
}
