package conformance

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// EngineSuite tests an engine that needs no Machines. It creates one cluster and removes it again, and never dials it.
// Every step is called twice and its first answer dropped, as when the server dies before it has stored one.
type EngineSuite struct {
	// New returns the engine as after a crash: on the same provider, and with nothing in memory.
	New func() drivers.Engine
	// Namespace is that of the cluster; default if empty.
	Namespace string
	// Config is what the cluster is made with. Its Driver is filled in.
	Config drivers.Configuration
	// Changed, if set, is what the cluster is then updated to.
	Changed    *drivers.Configuration
	Credential drivers.Credential
	// InvalidConfig, if set, is a DriverConfig that Create must refuse with ErrInvalidConfig.
	InvalidConfig json.RawMessage
}

// Run runs the suite. It waits as long as the engine asks, so give the test a time limit.
func (s EngineSuite) Run(t *testing.T) {
	t.Helper()
	if err := s.Check(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
}

// Check runs the suite and returns its first failure. The engine's calls get ctx, and report may be nil.
func (s EngineSuite) Check(ctx context.Context, report Reporter) error {
	engine := s.New()
	info := engine.Info()
	if info.Machines == drivers.MachinesRequired {
		return fmt.Errorf("the %s engine needs Machines, and the suite has none to give", info.Name)
	}
	_, plans := drivers.As[drivers.Planner](engine)
	c, invalid := s.newCluster(info), s.newCluster(info)
	invalid.request.Config.DriverConfig = s.InvalidConfig

	return runChecks(ctx, report, []check{
		{"A cluster that was never made can be removed", s.newCluster(info).remove},
		{"An invalid config is refused for good", only(s.InvalidConfig != nil, func(ctx context.Context) error {
			return errors.Join(wantKind(invalid.create(ctx), drivers.ErrInvalidConfig), invalid.remove(ctx))
		})},
		{"Create makes a healthy cluster, and gives access to it", func(ctx context.Context) error {
			if err := c.create(ctx); err != nil {
				return err
			}
			return c.awaitHealth(ctx)
		}},
		{"A Create without state finds the first one's cluster", func(ctx context.Context) error {
			again := *c
			again.request.State, again.request.Initialized = nil, false
			if err := again.create(ctx); err != nil {
				return err
			}
			*c = again
			return nil
		}},
		{"An Update that changes nothing is done at once", c.wantSettled},
		{"Plan has no action for an unchanged cluster", only(plans, func(ctx context.Context) error { return c.wantPlan(ctx, c.request.Config, false) })},
		{"Plan has actions for a change, and takes none", only(plans && s.Changed != nil, func(ctx context.Context) error {
			return errors.Join(c.wantPlan(ctx, *s.Changed, true), c.wantSettled(ctx))
		})},
		{"Update applies a change", only(s.Changed != nil, func(ctx context.Context) error {
			c.request.Config = *s.Changed
			c.request.Config.Driver = info.Name
			if err := c.finish(ctx, drivers.Engine.Update); err != nil {
				return err
			}
			return errors.Join(c.wantSettled(ctx), c.awaitHealth(ctx))
		})},
		{"Maintain leaves it healthy", func(ctx context.Context) error {
			return errors.Join(c.finish(ctx, drivers.Engine.Maintain), c.wantHealthy(ctx))
		}},
		{"Another namespace cannot remove it", func(ctx context.Context) error {
			// A tenant can write IDs.
			thief := s.newCluster(info)
			thief.request.Cluster, thief.request.Config = c.request.Cluster, c.request.Config
			thief.request.Cluster.Namespace = "elsewhere"
			_ = thief.remove(ctx)
			return c.wantHealthy(ctx)
		}},
		{"Remove takes it away, and can be repeated", func(ctx context.Context) error {
			before := *c
			if err := errors.Join(c.remove(ctx), c.remove(ctx)); err != nil {
				return err
			}
			if before.wantHealthy(ctx) == nil && !info.Adopts {
				return errors.New("the cluster is still observed as healthy")
			}
			return nil
		}},
	}, func(ctx context.Context) error {
		if s.InvalidConfig == nil {
			return c.remove(ctx)
		}
		return errors.Join(c.remove(ctx), invalid.remove(ctx))
	})
}

// cluster is what the server keeps between an engine's calls.
type cluster struct {
	engine  func() drivers.Engine
	request drivers.Request
	access  *drivers.Access
}

type engineCall func(drivers.Engine, context.Context, drivers.Request) (drivers.Result, error)

func (s EngineSuite) newCluster(info drivers.Info) *cluster {
	ref := newRef(cmp.Or(s.Namespace, "default"), "conformance-")
	ref.Name += ref.ID[:6]
	s.Config.Driver = info.Name
	return &cluster{engine: s.New, request: drivers.Request{Cluster: ref, Config: s.Config, Credential: s.Credential}}
}

// step makes a call twice, and keeps the second answer.
func (c *cluster) step(ctx context.Context, call engineCall) (drivers.Progress, error) {
	_, _ = call(c.engine(), ctx, c.request)
	result, err := call(c.engine(), ctx, c.request)
	if result.State != nil {
		if !json.Valid(result.State) {
			return result.Progress, errors.New("the state is not JSON")
		}
		c.request.State = result.State
	}
	c.request.Initialized = c.request.Initialized || result.Initialized
	if result.Access != nil {
		if problem := c.keepAccess(result.Access); problem != nil {
			return result.Progress, problem
		}
	}
	return result.Progress, err
}

func (c *cluster) keepAccess(access *drivers.Access) error {
	if server, err := url.Parse(access.Endpoint); err != nil || server.Host == "" || server.User != nil {
		return errors.New("the endpoint must be a URL without a password, since it goes into the status")
	}
	if c.access != nil && c.access.Endpoint != access.Endpoint {
		return fmt.Errorf("the endpoint %s became %s, as if that were another cluster", c.access.Endpoint, access.Endpoint)
	}
	if bytes.Contains(access.CACert, []byte("PRIVATE KEY")) {
		return errors.New("the CA certificate goes into the status, and holds a private key")
	}
	file, err := clientcmd.Load(access.Kubeconfig)
	if err != nil {
		return errors.New("the kubeconfig is not valid YAML of kind Config")
	}
	if current := file.Contexts[file.CurrentContext]; len(access.Kubeconfig) > 0 {
		if current == nil || file.Clusters[current.Cluster] == nil {
			return errors.New("the kubeconfig's current-context names no cluster")
		}
		user := file.AuthInfos[current.AuthInfo]
		namesFile := slices.ContainsFunc(clientcmd.GetConfigFileReferences(file), func(path *string) bool { return *path != "" })
		if namesFile || user != nil && (user.Exec != nil || user.AuthProvider != nil) {
			return errors.New("the kubeconfig names a program or a file, and the server uses neither")
		}
	}
	c.access = access
	return nil
}

func (c *cluster) finish(ctx context.Context, call engineCall) error {
	return until(ctx, func() (drivers.Progress, error) { return c.step(ctx, call) })
}

func (c *cluster) create(ctx context.Context) error {
	err := c.finish(ctx, drivers.Engine.Create)
	if errors.Is(err, drivers.ErrAlreadyExists) {
		err = c.finish(ctx, drivers.Engine.Update)
	}
	if err == nil && c.access == nil {
		return errors.New("it is done, and no result had Access")
	}
	return err
}

func (c *cluster) remove(ctx context.Context) error {
	if err := c.finish(ctx, drivers.Engine.Remove); err != nil && !errors.Is(err, drivers.ErrNotFound) {
		return fmt.Errorf("remove cluster %s with the ID %s: %w", c.request.Cluster.Name, c.request.Cluster.ID, err)
	}
	return nil
}

func (c *cluster) wantSettled(ctx context.Context) error {
	progress, err := answer(ctx, func() (drivers.Progress, error) { return c.step(ctx, drivers.Engine.Update) })
	if err == nil && !progress.Done() {
		return fmt.Errorf("with nothing to change, Update is %s", progress)
	}
	return err
}

func (c *cluster) wantPlan(ctx context.Context, config drivers.Configuration, changed bool) error {
	request := c.request
	request.Config, request.Config.Driver = config, c.request.Config.Driver
	actions, err := answer(ctx, func() ([]v1.Action, error) { return c.engine().(drivers.Planner).Plan(ctx, request) })
	switch {
	case err != nil:
		return err
	case changed != (len(actions) > 0):
		return fmt.Errorf("the plan has %d actions: %+v", len(actions), actions)
	case slices.ContainsFunc(actions, func(a v1.Action) bool { return a.Verb == "" || a.Target == "" || a.Reason == "" }):
		return fmt.Errorf("each action needs a verb, a target and a reason: %+v", actions)
	}
	return nil
}

func (c *cluster) observe(ctx context.Context) (drivers.Observation, error) {
	return answer(ctx, func() (drivers.Observation, error) { return c.engine().Observe(ctx, c.request) })
}

func (c *cluster) awaitHealth(ctx context.Context) error {
	return until(ctx, func() (drivers.Progress, error) {
		seen, err := c.observe(ctx)
		if seen.Problem == "" {
			return drivers.Progress{}, err
		}
		return drivers.Wait(time.Second, "the cluster to be healthy: "+seen.Problem), err
	})
}

func (c *cluster) wantHealthy(ctx context.Context) error {
	seen, err := c.observe(ctx)
	if err == nil && seen.Problem != "" {
		return errors.New("the cluster is not healthy: " + seen.Problem)
	}
	return err
}
