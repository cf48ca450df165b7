package eks_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/drivers/amazon/eks"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/awsfake"
)

const (
	role     = "arn:aws:iam::111122223333:role/eks"
	base     = "region: eu-west-1, roleARN: '" + role + "', subnets: [subnet-a, subnet-b]"
	nodeRole = "nodeRoleARN: '" + role + "'"
	web      = "{name: web, replicas: 2, config: {" + nodeRole + "}}"
)

func configuration(t *testing.T, version, config string, pools ...string) (c drivers.Configuration) {
	t.Helper()
	const network = "{podCIDRs: [10.42.0.0/16], serviceCIDRs: [10.43.0.0/16], domain: cluster.local}"
	text := fmt.Appendf(nil, "{driver: eks, network: %s, version: %s, driverConfig: {%s}, pools: [%s]}", network, version, config, strings.Join(pools, ","))
	if err := yaml.UnmarshalStrict(text, &c); err != nil {
		t.Fatal(err)
	}
	return c
}

// site plays the server for a cluster named shop. It never waits, since the fake's clock advances with each request.
type site struct {
	*testing.T
	cloud   *awsfake.Server
	ctx     context.Context
	request drivers.Request
	last    drivers.Result
	// crashing loses every other answer.
	crashing bool
}

type method func(drivers.Engine, context.Context, drivers.Request) (drivers.Result, error)

func newSite(t *testing.T) *site {
	t.Parallel()
	cloud := awsfake.Start(t)
	return &site{T: t, cloud: cloud, ctx: awsfake.Context(t, cloud.URL), request: drivers.Request{
		Cluster: drivers.Ref{Namespace: "team", Name: "shop", ID: "id1"}, Credential: awsfake.Credential(),
	}}
}

func (s *site) step(call method) (err error) {
	if s.crashing {
		_, _ = call(eks.New(), s.ctx, s.request)
	}
	if s.last, err = call(eks.New(), s.ctx, s.request); s.last.State != nil {
		s.request.State = s.last.State
	}
	s.request.Initialized = s.request.Initialized || s.last.Initialized
	return err
}

func (s *site) finish(call method) error {
	for range 500 {
		if err := s.step(call); err != nil || s.last.Progress.Done() {
			return err
		}
	}
	return errors.New("still " + s.last.Progress.String())
}

func (s *site) try(version, config string, pools ...string) error {
	s.request.Config = configuration(s.T, version, config, pools...)
	return s.finish(drivers.Engine.Update)
}

func (s *site) apply(version, config string, pools ...string) {
	s.Helper()
	s.must(s.try(version, config, pools...))
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) wantError(err error, terminal bool, text string) {
	s.Helper()
	if err == nil || errors.Is(err, drivers.ErrInvalidConfig) != terminal || !strings.Contains(err.Error(), text) {
		s.Fatalf("want an error with %q, terminal: %t; got %v", text, terminal, err)
	}
}

func (s *site) want(what string, got, want string) {
	s.Helper()
	if got != want {
		s.Fatalf("%s:\n got %s\nwant %s", what, got, want)
	}
}

// changes lists the actions that a piece of work has EKS carry out. A replayed token counts once.
func (s *site) changes(work func()) string {
	before, seen := len(s.cloud.Requests("")), map[string]bool{}
	work()
	var actions []string
	for _, r := range s.cloud.Requests("")[before:] {
		reads := strings.HasPrefix(r.Action, "Describe") || strings.HasPrefix(r.Action, "List") || strings.HasPrefix(r.Action, "Get")
		var body struct{ ClientRequestToken string }
		_ = json.Unmarshal([]byte(r.Body), &body)
		if token := body.ClientRequestToken; !reads && r.Code == "" && (token == "" || !seen[token]) {
			actions, seen[token] = append(actions, r.Action), true
		}
	}
	return strings.Join(actions, " ")
}

func (s *site) groups() (all []*awsfake.Group) {
	groups := s.cloud.Cluster("shop").Groups
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		all = append(all, groups[name])
	}
	return all
}
