package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// objectPatience is how long an object may be refused for a reason that could
// pass, such as a definition that is not served yet or a webhook that is starting.
const objectPatience = 2 * time.Minute

// object is something to keep applied in the cluster.
type object struct {
	// Addon is empty for Slipway's own objects.
	Addon   string
	Content *unstructured.Unstructured
}

// order puts first what other objects live in or are defined by.
func order(kind string) int {
	if kind == "Namespace" || kind == "CustomResourceDefinition" {
		return 0
	}
	return 1
}

// parse remembers Slipway's own manifest, which most clusters have in common.
func (e *engine) parse(addon drivers.Addon) ([]*unstructured.Unstructured, error) {
	if addon.Name != "" {
		return workload.ParseObjects(addon.Manifest)
	}
	shared, known := e.manifests.Get(addon.Manifest)
	if !known {
		parsed, err := workload.ParseObjects(addon.Manifest)
		if err != nil {
			return nil, err
		}
		shared = parsed
		e.manifests.Add(addon.Manifest, parsed)
	}
	var copies []*unstructured.Unstructured
	for _, content := range shared.([]*unstructured.Unstructured) {
		copies = append(copies, content.DeepCopy())
	}
	return copies, nil
}

// wantedObjects lists Slipway's own objects and the addons'. An addon's replaces one of Slipway's with its name.
func (c *cluster) wantedObjects() ([]object, error) {
	forward := !c.some(func(n *node) bool { return n.Facts != nil && !n.Facts.HasNameservers })
	untainted := c.where(func(n *node) bool {
		return !n.lost() && !n.member.Leaving && len(n.member.Taints) == 0 && (n.has(v1.RoleWorker) || n.has(v1.RoleControlPlane))
	})
	var objects []object
	at := map[string]int{}
	for _, addon := range append([]drivers.Addon{{Manifest: nodeconfig.SystemManifest(c.request.Config, forward, len(untainted))}}, c.request.Config.Addons...) {
		parsed, err := c.parse(addon)
		if err != nil {
			return nil, fmt.Errorf("addon %s: %w", addon.Name, err)
		}
		for _, content := range parsed {
			ref := workload.RefOf(content)
			switch i, twice := at[ref.Key()]; {
			case !twice:
				at[ref.Key()], objects = len(objects), append(objects, object{Addon: addon.Name, Content: content})
			case objects[i].Addon == "":
				objects[i] = object{Addon: addon.Name, Content: content}
			default:
				return nil, fmt.Errorf("addon %s: %s is also in addon %s", addon.Name, ref, objects[i].Addon)
			}
		}
	}
	objects = c.forCharts(objects)
	slices.SortStableFunc(objects, func(a, b object) int { return cmp.Compare(order(a.Content.GetKind()), order(b.Content.GetKind())) })
	return objects, nil
}

func (c *cluster) recordObjects(objects []object) {
	if c.state.ObjectsApplied == digest(objects) {
		return
	}
	c.state.ObjectsApplied = ""
	recorded := map[string]bool{}
	for _, ref := range c.state.Objects {
		recorded[ref.Key()] = true
	}
	for _, wanted := range objects {
		if ref := workload.RefOf(wanted.Content); !recorded[ref.Key()] {
			c.state.Objects = append(c.state.Objects, ref)
		}
	}
}

// applyObjects applies what is wanted, and then deletes what no longer is.
func (c *cluster) applyObjects(ctx context.Context) error {
	// The nodes' facts may have changed the list, though never which objects are in it.
	objects, err := c.wantedObjects()
	// A new image is on every node before an object names it.
	if err != nil || c.request.Fallback || !c.progress.Done() {
		return err
	}
	wanted := digest(objects)
	if c.state.ObjectsApplied == wanted {
		return nil
	}
	client, err := c.workload()
	if err == nil {
		_, err = client.Version(ctx)
	}
	if err != nil {
		c.wait("the API server: " + err.Error())
		return nil //nolint:nilerr // An API server that is away is waited for.
	}
	if v, changing := c.verifier(); changing {
		if admitted, err := v.admitObjects(ctx, client, objects); !admitted {
			return err
		}
		v.Pending = true
	}
	for _, o := range objects {
		if applyErr := c.applyObject(ctx, client, o); applyErr != nil && err == nil {
			err = fmt.Errorf("addon %s: %s: %w", cmp.Or(o.Addon, "system"), workload.RefOf(o.Content), applyErr)
		}
	}
	if err == nil {
		err = c.pruneObjects(ctx, client, objects)
	}
	if err == nil {
		c.state.ObjectsApplied, c.state.ObjectsSupplied, c.state.ObjectsStuck = wanted, "", time.Time{}
		c.state.DNSApplied, c.state.RevertSystem = dnsConfigOf(objects).digest(), false
		return nil
	}
	// An object may need a webhook whose pod cannot start yet.
	if c.state.ObjectsStuck.IsZero() || c.lacksNow(ctx, client) != "" {
		c.state.ObjectsStuck = c.now
	}
	final := apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || c.now.Sub(c.state.ObjectsStuck) > objectPatience
	// A failure would back off the machines that are still joining, too.
	if final && !c.some(func(n *node) bool { return !n.SentAt.IsZero() && n.outcome.WaitingFor != "" }) {
		c.state.ObjectsStuck = time.Time{}
		return drivers.Explain(err, c.advisor().objectRefused(err, objects, true))
	}
	c.explain(c.advisor().objectRefused(err, objects, false))
	c.progress = drivers.Wait(time.Second, strings.TrimSuffix(err.Error()+", and for "+c.lacksNow(ctx, client), ", and for "))
	return nil
}
