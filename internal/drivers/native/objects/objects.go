// Package objects keeps Slipway's own objects, such as the DNS server, and those of the add-ons applied in a cluster.
package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/lru"

	"slipway.dev/slipway/internal/controllers/addons/prune"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/verify"
	"slipway.dev/slipway/internal/drivers/native/workers"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// objectPatience is how long an object may be refused for a reason that could
// pass, such as a CRD that is not served yet or a webhook that is starting.
const objectPatience = 2 * time.Minute

// object is something to keep applied in the cluster.
type object struct {
	// Addon is empty for Slipway's own objects.
	Addon   string
	Content *unstructured.Unstructured
}

// Set is one step's view of the objects that a cluster is to have.
type Set struct {
	Cluster *model.Cluster
	API     model.API
	Prober  verify.Prober
	// Manifests outlasts the step, and spares it the YAML of Slipway's own objects.
	Manifests *lru.Cache
	// loaded are the objects as they were wanted at the start of the step.
	loaded []object
}

// Load parses the objects, and refuses a configuration in which that fails.
func (s *Set) Load() (err error) {
	if s.loaded, err = s.wanted(); err != nil {
		return drivers.InvalidConfig(err)
	}
	return nil
}

func indexOf(objects []object, ref workload.ObjectRef) int {
	return slices.IndexFunc(objects, func(o object) bool { return workload.RefOf(o.Content).Key() == ref.Key() })
}

// order puts first what other objects live in or are defined by.
func order(kind string) int {
	if kind == "Namespace" || kind == "CustomResourceDefinition" {
		return 0
	}
	return 1
}

// parse remembers Slipway's own manifest, which most clusters have in common.
func (s *Set) parse(addon drivers.Addon) ([]*unstructured.Unstructured, error) {
	if addon.Name != "" {
		return workload.ParseObjects(addon.Manifest)
	}
	shared, known := s.Manifests.Get(addon.Manifest)
	if !known {
		parsed, err := workload.ParseObjects(addon.Manifest)
		if err != nil {
			return nil, err
		}
		shared = parsed
		s.Manifests.Add(addon.Manifest, parsed)
	}
	var copies []*unstructured.Unstructured
	for _, content := range shared.([]*unstructured.Unstructured) {
		copies = append(copies, content.DeepCopy())
	}
	return copies, nil
}

// wanted lists Slipway's own objects and the addons'. An addon's replaces one of Slipway's with its name.
func (s *Set) wanted() ([]object, error) {
	c := s.Cluster
	forward := !c.Nodes.Some(func(n *model.Node) bool { return n.Facts != nil && !n.Facts.HasNameservers })
	untainted := c.Nodes.Where(func(n *model.Node) bool {
		return !n.Lost() && !n.Member.Leaving && len(n.Member.Taints) == 0 && (n.Has(v1.RoleWorker) || n.Has(v1.RoleControlPlane))
	})
	var objects []object
	at := map[string]int{}
	system := drivers.Addon{Manifest: nodeconfig.SystemManifest(c.Request.Config, forward, len(untainted))}
	for _, addon := range append([]drivers.Addon{system}, c.Request.Config.Addons...) {
		parsed, err := s.parse(addon)
		if err != nil {
			return nil, fmt.Errorf("addon %s: %w", addon.Name, err)
		}
		for _, content := range parsed {
			ref := workload.RefOf(content)
			switch i, twice := at[ref.Key()]; {
			case !twice:
				at[ref.Key()] = len(objects)
				objects = append(objects, object{Addon: addon.Name, Content: content})
			case objects[i].Addon == "":
				objects[i] = object{Addon: addon.Name, Content: content}
			default:
				return nil, fmt.Errorf("addon %s: %s is also in addon %s", addon.Name, ref, objects[i].Addon)
			}
		}
	}
	objects = forCharts(c.Request.Config.Addons, objects)
	slices.SortStableFunc(objects, func(a, b object) int { return cmp.Compare(order(a.Content.GetKind()), order(b.Content.GetKind())) })
	return objects, nil
}

// Record adds the objects to the stored list before any is applied, so that none is forgotten when it leaves the spec.
func (s *Set) Record() {
	state := s.Cluster.State
	if state.ObjectsApplied == model.Digest(s.loaded) {
		return
	}
	state.ObjectsApplied = ""
	recorded := map[string]bool{}
	for _, ref := range state.Objects {
		recorded[ref.Key()] = true
	}
	for _, wanted := range s.loaded {
		if ref := workload.RefOf(wanted.Content); !recorded[ref.Key()] {
			state.Objects = append(state.Objects, ref)
		}
	}
}

// Apply applies what is wanted, and then deletes what no longer is. It does nothing while an earlier phase is waiting,
// so that a new image is on every node before an object names it.
func (s *Set) Apply(ctx context.Context, waiting bool) (out model.Outcome, err error) {
	c, state := s.Cluster, s.Cluster.State
	// The nodes' facts may have changed the list, though never which objects are in it.
	objects, err := s.wanted()
	if err != nil || c.Request.Fallback || waiting {
		return out, err
	}
	wanted := model.Digest(objects)
	if state.ObjectsApplied == wanted {
		return out, nil
	}
	client, err := s.API.Ready(ctx)
	if err != nil {
		out.Wait("the API server: " + err.Error())
		return out, nil //nolint:nilerr // An API server that is away is waited for.
	}
	if change := s.Prober.Change(); change != nil {
		if out, err = s.admit(ctx, change, client, objects); err != nil || !out.Done() {
			return out, err
		}
		change.Pending = true
	}
	for _, o := range objects {
		if applyErr := applyObject(ctx, client, state, o); applyErr != nil && err == nil {
			err = fmt.Errorf("addon %s: %s: %w", cmp.Or(o.Addon, "system"), workload.RefOf(o.Content), applyErr)
		}
	}
	if err == nil {
		var retained []drivers.Event
		retained, err = pruneObjects(ctx, client, state, objects)
		out.Events = append(out.Events, retained...)
	}
	if err == nil {
		state.ObjectsApplied, state.ObjectsSupplied, state.ObjectsStuck = wanted, "", time.Time{}
		state.DNSApplied, state.RevertSystem = dnsConfigOf(objects).digest(), false
		return out, nil
	}
	// An object may need a webhook whose pod cannot start yet.
	if state.ObjectsStuck.IsZero() || s.missingPrerequisites(ctx, client) != "" {
		state.ObjectsStuck = c.Now
	}
	final := apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || c.Now.Sub(state.ObjectsStuck) > objectPatience
	// A failure would back off the machines that are still joining, too.
	if final && !c.Nodes.Some(func(n *model.Node) bool { return !n.SentAt.IsZero() && n.Result.WaitingFor != "" }) {
		state.ObjectsStuck = time.Time{}
		return out, drivers.Explain(err, objectRefused(err, objects, true))
	}
	out.Explain(objectRefused(err, objects, false))
	out.WaitInstead(time.Second, strings.TrimSuffix(err.Error()+", and for "+s.missingPrerequisites(ctx, client), ", and for "))
	return out, nil
}

func (s *Set) missingPrerequisites(ctx context.Context, client workload.Client) string {
	nodes, _ := client.Nodes(ctx)
	what, _ := workers.MissingPrerequisites(s.Cluster.Request.Config, workers.ByName(nodes))
	return what
}

// ApplyEarly applies the add-ons ahead of their turn while the cluster lacks a prerequisite that they may bring.
// Otherwise an upgrade or a drain would wait for Nodes that wait for it. It deletes nothing, and leaves failures to Apply.
func (s *Set) ApplyEarly(ctx context.Context) {
	c, config := s.Cluster, s.Cluster.Request.Config
	if config.Network.Plugin != v1.NetworkNone && config.CloudProvider == "" || c.Request.Fallback {
		return
	}
	wanted := model.Digest(s.loaded)
	if c.State.ObjectsApplied == wanted || c.State.ObjectsSupplied == wanted {
		return
	}
	client, err := s.API()
	if err != nil || s.missingPrerequisites(ctx, client) == "" {
		return
	}
	for _, o := range s.loaded {
		if o.Addon != "" {
			err = errors.Join(err, applyObject(ctx, client, c.State, o))
		}
	}
	if err == nil {
		c.State.ObjectsSupplied = wanted
	}
}

// Plan lists what Apply would do.
func (s *Set) Plan() (out model.Outcome, err error) {
	if err := s.Load(); err != nil {
		return out, err
	}
	c := s.Cluster
	if model.Digest(s.loaded) != c.State.ObjectsApplied {
		out.Actions = []v1.Action{{Verb: v1.VerbUpdate, Target: "cluster/" + c.Request.Cluster.Name, Reason: "its DNS and add-ons are applied"}}
	}
	candidates := unwanted(c.State, s.loaded)
	prune.RetainContainers(candidates, refsOf(s.loaded))
	for _, candidate := range candidates {
		action := v1.Action{Verb: v1.VerbDelete, Target: candidate.Ref.String(), Reason: "it has left the add-ons", Disruptive: true}
		if candidate.Retained != "" {
			action = v1.Action{Verb: v1.VerbKeep, Target: candidate.Ref.String(), Reason: "it has left the add-ons, and stays because " + candidate.Retained}
		}
		out.Actions = append(out.Actions, action)
	}
	return out, nil
}
