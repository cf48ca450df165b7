package native

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/controllers/addons/prune"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Plan walks through the stages that the real run would, with the same functions, on a copy of the state.
func (e *engine) Plan(_ context.Context, r drivers.Request) (actions []v1.Action, err error) {
	c, err := e.open(r)
	if err != nil || c.state.Version == "" {
		return nil, err
	}
	c.planning, c.request.Fallback = true, false
	for final, cluster := r.Config.Version, "cluster/"+r.Cluster.Name; ; {
		c.request.Config.Version = release.NextHop(c.state.Version, final)
		if err := c.admit(); err != nil {
			return nil, drivers.InvalidConfig(err)
		}
		if err := c.decideCertificates(); err != nil {
			return nil, err
		}
		c.decideUpgrade()
		if c.decideSafeguard(); c.state.Safeguard != nil && !c.state.Safeguard.Taken {
			actions = append(actions, v1.Action{Verb: v1.VerbSnapshot, Target: cluster, Reason: "another build of etcd is about to run on its data"})
		}
		u, stages := c.state.Upgrade, []stage{""}
		if u != nil {
			stages = u.stages()[slices.Index(u.stages(), u.Stage):]
		}
		for _, at := range stages {
			if u != nil {
				u.Stage = at
			}
			more, err := c.planRoll()
			if err != nil {
				return nil, err
			}
			switch actions = append(actions, more...); at {
			case checking:
				actions = append(actions, v1.Action{Verb: v1.VerbCheck, Target: cluster, Reason: "health, quorum, disks, version skew, removed APIs, and the release " + u.To + " on every node"})
			case saving:
				actions = append(actions, v1.Action{Verb: v1.VerbSnapshot, Target: cluster, Reason: "it is the way back from " + u.To})
			}
		}
		if c.state.Version, c.state.Upgrade = c.request.Config.Version, nil; c.state.Version == final {
			more, err := c.planObjects()
			return append(actions, more...), err
		}
	}
}

func (c *cluster) planRoll() (actions []v1.Action, err error) {
	input, u := c.planInput(), c.state.Upgrade
	for _, n := range c.where((*node).staying) {
		plan, err := c.build(input, n, false)
		if err != nil {
			return nil, err
		}
		target, runs, definitions := "machine/"+n.Name, c.wantedVersions(n), plan.Definitions()
		if u != nil && u.Stage == nodes && runs.Version != u.To {
			// Its replacement has no name yet, and stands in its place for the next minor version.
			actions, n.Version = append(actions, v1.Action{Verb: v1.VerbReplace, Target: target, Reason: "its pool goes to " + u.To + " by replacement", Disruptive: true}), u.To
			plan, err = c.build(input, n, false)
			if n.Definitions, n.Pins = plan.Definitions(), n.pins; err != nil {
				return nil, err
			}
			continue
		}
		restart := v1.Action{Verb: v1.VerbRestart, Target: target, Reason: "their flags, files or certificates change", Disruptive: true}
		var others, builds []string
		for _, name := range slices.Sorted(maps.Keys(labels.Merge(n.Definitions, definitions))) {
			switch {
			case definitions[name] == n.Definitions[name]:
			case name == nodeconfig.FilesDefinition:
				others = append(others, "its files change")
			case !nodeconfig.Runs(name):
				others = append(others, "it gets another build of "+name)
			case definitions[name] == "":
				others = append(others, name+" stops")
			default:
				if restart.Processes = append(restart.Processes, name); c.repins(n, name) {
					builds = append(builds, name+" becomes "+cmp.Or(n.pins[name].Version, "the release's"))
				}
			}
		}
		if len(builds) > 0 {
			restart.Reason = strings.Join(builds, ", ")
		}
		switch {
		case runs.Version != n.Version:
			restart.Reason = n.Version + " becomes " + runs.Version
		case runs.Emulated != "" && runs != n.versions:
			restart.Reason = fmt.Sprintf("%s is tried while it behaves as %s, which can be undone", runs.Server, runs.Emulated)
		case runs != n.versions:
			restart.Reason = "the control plane becomes " + runs.Server
		}
		if c.drains(n) {
			actions = append(actions, v1.Action{Verb: v1.VerbDrain, Target: target, Reason: "its kubelet changes version", Disruptive: true})
		}
		if len(others) > 0 {
			actions = append(actions, v1.Action{Verb: v1.VerbUpdate, Target: target, Reason: strings.Join(others, ", "), Disruptive: true})
		}
		if n.Definitions, n.versions, n.Pins = definitions, runs, n.pins; len(restart.Processes) > 0 {
			actions = append(actions, restart)
		}
	}
	return actions, nil
}

func (c *cluster) planObjects() (actions []v1.Action, err error) {
	objects, err := c.wantedObjects()
	if err != nil {
		return nil, drivers.InvalidConfig(err)
	}
	if digest(objects) != c.state.ObjectsApplied {
		actions = append(actions, v1.Action{Verb: v1.VerbUpdate, Target: "cluster/" + c.request.Cluster.Name, Reason: "its DNS and add-ons are applied"})
	}
	candidates := c.state.unwanted(objects)
	prune.RetainContainers(candidates, refsOf(objects))
	for _, candidate := range candidates {
		action := v1.Action{Verb: v1.VerbDelete, Target: candidate.Ref.String(), Reason: "it has left the add-ons", Disruptive: true}
		if candidate.Retained != "" {
			action = v1.Action{Verb: v1.VerbKeep, Target: candidate.Ref.String(), Reason: "it has left the add-ons, and stays because " + candidate.Retained}
		}
		actions = append(actions, action)
	}
	return actions, nil
}
