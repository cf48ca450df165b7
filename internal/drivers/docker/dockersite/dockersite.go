// Package dockersite finds, stops, starts and removes everything that one state directory has created in a Docker engine.
package dockersite

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/sys/statefile"
)

const (
	formatVersion = 1
	label         = "dev.slipway.site"
)

// Site is the file that records which engine a state directory uses.
type Site string

type record struct {
	Host string `json:"host"`
}

// ID is the value of the label on the site's containers, networks and images.
func (s Site) ID() string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(s))) }

// Labels returns the labels that mark something as the site's.
func (s Site) Labels() map[string]string { return map[string]string{label: s.ID()} }

// Filter selects what has those labels.
func (s Site) Filter() moby.Filters { return moby.Filters{}.Add("label", label+"="+s.ID()) }

// Used reports whether the site may have something in an engine.
func (s Site) Used() bool {
	_, err := os.Stat(string(s))
	return !errors.Is(err, fs.ErrNotExist)
}

// Use records the engine. Call it before creating anything, because any other engine would later report every container as gone.
func (s Site) Use(engine *moby.Client) error {
	if s.Used() {
		return nil
	}
	return statefile.Write(string(s), formatVersion, record{engine.DaemonHost()})
}

// Connect returns a client for the recorded engine, or else for the one that DOCKER_HOST names. It does not dial.
func (s Site) Connect() (*moby.Client, error) {
	last, err := statefile.Read[record](string(s), formatVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return moby.New(moby.FromEnv)
	}
	if err != nil {
		return nil, err
	}
	return moby.New(moby.FromEnv, moby.WithHost(last.Host))
}

// Answers reports whether an engine is running that this user may use.
func (s Site) Answers(ctx context.Context) bool {
	engine, err := s.Connect()
	if err != nil {
		return false
	}
	defer func() { _ = engine.Close() }()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, err = engine.Ping(ctx, moby.PingOptions{})
	return err == nil
}

// Remove removes a container and its volumes, if it exists.
func Remove(ctx context.Context, engine *moby.Client, name string) error {
	if _, err := engine.ContainerRemove(ctx, name, moby.ContainerRemoveOptions{Force: true, RemoveVolumes: true}); !cerrdefs.IsNotFound(err) {
		return err
	}
	return nil
}

func (s Site) each(ctx context.Context, do func(*moby.Client, container.Summary) error, then func(*moby.Client) error) error {
	if !s.Used() {
		return nil
	}
	engine, err := s.Connect()
	if err != nil {
		return err
	}
	defer func() { _ = engine.Close() }()
	list, err := engine.ContainerList(ctx, moby.ContainerListOptions{All: true, Filters: s.Filter()})
	var all errgroup.Group
	for _, item := range list.Items {
		all.Go(func() error { return do(engine, item) })
	}
	if err := errors.Join(err, all.Wait()); err != nil || then == nil {
		return err
	}
	return then(engine)
}

// Stop stops the containers.
func (s Site) Stop(ctx context.Context) error {
	return s.each(ctx, func(engine *moby.Client, c container.Summary) error {
		_, err := engine.ContainerStop(ctx, c.ID, moby.ContainerStopOptions{})
		return err
	}, nil)
}

// Start starts the containers that have run before.
func (s Site) Start(ctx context.Context) error {
	return s.each(ctx, func(engine *moby.Client, c container.Summary) (err error) {
		if c.State == container.StateExited {
			_, err = engine.ContainerStart(ctx, c.ID, moby.ContainerStartOptions{})
		}
		return err
	}, nil)
}

// Purge removes the containers, networks and images, and then the record.
func (s Site) Purge(ctx context.Context) error {
	return s.each(ctx, func(engine *moby.Client, c container.Summary) error { return Remove(ctx, engine, c.ID) }, func(engine *moby.Client) error {
		_, networkErr := engine.NetworkPrune(ctx, moby.NetworkPruneOptions{Filters: s.Filter()})
		_, imageErr := engine.ImagePrune(ctx, moby.ImagePruneOptions{Filters: s.Filter().Add("dangling", "false")})
		if err := errors.Join(networkErr, imageErr); err != nil {
			return err
		}
		return os.Remove(string(s))
	})
}
