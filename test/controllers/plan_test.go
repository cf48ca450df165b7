package controllers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/testenv"
)

// shape holds the parts of a cluster that the property test varies.
type shape struct {
	version, controlPlane int
	pools                 map[string]poolShape
	args                  map[string]string
	san, lifetime         int
}

type poolShape struct{ replicas, kind, label int }

var versions = []string{"v1.32.3", "v1.32.9", "v1.33.4", "v1.34.1", "v1.34.3", "v1.35.0"}

func (s shape) file() string {
	text := fmt.Sprintf("{version: %s, controlPlane: {replicas: %d, machine: {driver: simulated}}, "+
		"endpoint: {extraSANs: [api%d.example.com]}, pki: {certificateLifetime: %dh}, pools: [",
		versions[s.version], s.controlPlane, s.san, 8000+s.lifetime)
	for _, name := range slices.Sorted(maps.Keys(s.pools)) {
		p := s.pools[name]
		text += fmt.Sprintf("{name: %s, replicas: %d, labels: {tier: t%d}, machine: {driver: simulated, config: {instanceType: k%d}}},",
			name, p.replicas, p.label, p.kind)
	}
	text += "], components: {"
	for component, value := range s.args {
		text += fmt.Sprintf("%s: {args: {%s: '%s'}},", component, map[bool]string{true: "snapshot-count", false: "v"}[component == "etcd"], value)
	}
	return document("a", text+"}}")
}

func (s *shape) mutate(random *rand.Rand) {
	name := []string{"x", "y"}[random.IntN(2)]
	pool, exists := s.pools[name]
	switch random.IntN(10) {
	case 0:
		s.version = min(s.version+1+random.IntN(2), len(versions)-1)
	case 1, 2:
		s.args[[]string{"apiServer", "controllerManager", "scheduler", "etcd", "kubelet", "kubeProxy"}[random.IntN(6)]] = strconv.Itoa(1 + random.IntN(5))
	case 3:
		s.san++
	case 4:
		s.lifetime++
	case 5:
		s.controlPlane = 4 - s.controlPlane
	case 6:
		if delete(s.pools, name); !exists {
			s.pools[name] = poolShape{replicas: 2}
		}
	case 7:
		pool.replicas = random.IntN(4)
		s.pools[name] = pool
	case 8:
		pool.kind++
		s.pools[name] = pool
	case 9:
		pool.label++
		s.pools[name] = pool
	}
}

// effects are the observable effects of a change on the machines.
type effects struct {
	// Steps lists the snapshots and restarts in order, with the drains that precede them.
	Steps []string
	Gone  []string
	Made  int
}

func planned(changes []preview.Change) (want effects) {
	for _, change := range changes {
		for _, action := range cmp.Or(change.Plan, &v1.Plan{}).Actions {
			switch name, machine := strings.CutPrefix(action.Target, "machine/"); {
			case action.Verb == v1.VerbSnapshot:
				want.Steps = append(want.Steps, "Snapshot")
			case action.Verb == v1.VerbDrain, action.Verb == v1.VerbRestart:
				want.Steps = append(want.Steps, strings.TrimSpace(fmt.Sprint(action.Verb, " ", name, " ", strings.Join(action.Processes, ","))))
			case action.Verb == v1.VerbReplace:
				want.Gone, want.Made = append(want.Gone, name), want.Made+1
			case action.Verb == v1.VerbDelete && machine:
				want.Gone = append(want.Gone, name)
			case action.Verb == v1.VerbCreate:
				want.Made += int(action.Count)
			}
		}
	}
	slices.Sort(want.Gone)
	return want
}

// observe applies a file, waits until the controllers are idle, and returns the effects.
func (e *env) observe(file string) (got effects) {
	e.T.Helper()
	before := e.Names("a-")
	e.log()
	e.Simulate("a", func(c *simulation.Cluster) { got.Made = -c.Made })
	if output, code := e.try(file, "apply", "-f", "-", "--yes", "--wait", "--timeout", "2m"); code != 0 {
		e.T.Fatalf("%s\n%s", file, output)
	}
	e.Settle()
	e.Await("a", v1.ClusterReady, "")
	e.Simulate("a", func(c *simulation.Cluster) { got.Made += c.Made })
	after, lines := e.Names("a-"), e.log()
	for _, name := range before {
		if !slices.Contains(after, name) {
			got.Gone = append(got.Gone, name)
		}
	}
	for i, line := range lines {
		// A drain that no restart follows is part of a deletion.
		name, drain := strings.CutPrefix(line, "Drain ")
		if !drain || !slices.Contains(got.Gone, name) || i+1 < len(lines) && strings.HasPrefix(lines[i+1], "Restart "+name) {
			got.Steps = append(got.Steps, line)
		}
	}
	return got
}

func TestWhatIsDoneIsWhatWasPlanned(t *testing.T) {
	t.Parallel()
	seeds := uint64(4)
	if os.Getenv("SLIPWAY_TEST_ALL") != "" {
		seeds = 40
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 5))
			s := shape{controlPlane: 1 + 2*int(seed%2), pools: map[string]poolShape{"x": {replicas: 2}}, args: map[string]string{}}
			e := &env{Env: testenv.New(t, nil)}
			if output, code := e.try(s.file(), "apply", "-f", "-", "--wait"); code != 0 {
				t.Fatal(output)
			}
			for range 6 {
				for range 1 + random.IntN(3) {
					s.mutate(random)
				}
				var plan struct{ Changes []preview.Change }
				generation := e.Cluster("a").Generation
				if output, code := e.try(s.file(), "plan", "-f", "-", "-o", "json"); code != 0 ||
					json.Unmarshal([]byte(output), &plan) != nil || e.Cluster("a").Generation != generation {
					t.Fatalf("%s\n%s", s.file(), output)
				}
				if want, got := planned(plan.Changes), e.observe(s.file()); !reflect.DeepEqual(want, got) {
					t.Fatalf("%s\nplanned: %+v\ndone:    %+v", s.file(), want, got)
				}
				if output, code := e.try(s.file(), "plan", "-f", "-", "--detailed-exitcode"); code != 0 {
					t.Fatalf("something is left to do:\n%s", output)
				}
			}
		})
	}
}

func TestAPlanShowsNoSecretAndFollowsOneToItsClusters(t *testing.T) {
	t.Parallel()
	e := &env{Env: testenv.New(t, nil)}
	secret := func(password string) string {
		return "---\n{apiVersion: v1, kind: Secret, type: slipway.dev/registry, metadata: {name: hub}, stringData: {username: ops, password: " + password + "}}\n"
	}
	cluster := document("a", "{controlPlane: {machine: {driver: simulated}}, registries: [{host: hub.example.com, credentialSecret: hub}], "+
		"addons: [{name: x, manifest: '{apiVersion: v1, kind: Secret, metadata: {name: x, namespace: default}, stringData: {a: hunter-three}}'}]}")
	dir := t.TempDir()
	e.Must(errors.Join(os.WriteFile(dir+"/a.yaml", []byte(cluster), 0o600), os.WriteFile(dir+"/b.yaml", []byte(secret("hunter-one")), 0o600)))
	outputs := e.says(2, "plan --detailed-exitcode -f "+dir, "cluster/a (new)", "+ data.password: (hidden)", "Create 1 machine(s) of controlplane/a-control-plane")
	if len(e.SecretNames()) > 0 {
		t.Fatal("a plan has written a Secret")
	}
	e.says(0, "apply --wait -f "+dir)
	e.says(0, "plan --detailed-exitcode -f "+dir, "Nothing would change")
	e.says(1, "plan --detailed-exitcode -f "+dir+"/none.yaml", "none.yaml")
	output, _ := e.try(secret("hunter-two"), "plan", "-f", "-")
	if !strings.Contains(output, "~ data.password: (hidden) -> (hidden)") || !regexp.MustCompile(`! +1\. Restart containerd.* on machine/a-`).MatchString(output) {
		t.Errorf("the plan of a new password is:\n%s", output)
	}
	e.says(1, "plan --detailed-exitcode", "filename")
	e.Patch("Cluster", "a", "metadata: {annotations: {note: the login is hunter-one}}")
	e.says(0, "support-bundle a "+dir+"/bundle.tgz")
	bundle, err := exec.CommandContext(t.Context(), "tar", "-xzOf", dir+"/bundle.tgz").Output()
	if e.Must(err); !strings.Contains(string(bundle), "status.phase: Running") || !strings.Contains(string(bundle), "hub.example.com") {
		t.Errorf("the bundle lacks the resources:\n%s", bundle)
	}
	if all := outputs + output + string(bundle); strings.Contains(all, "hunter") || strings.Contains(all, "aHVudGVy") {
		t.Errorf("a secret is shown:\n%s", all)
	}
}
