package eks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/amazon"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// match is a pool with its node groups: the one that stays, if there is one yet, and those that it replaces.
type match struct {
	pool
	kept group
	old  []group
}

type matches struct {
	pools []match
	// dropped are the cluster's own node groups whose pool has left the spec.
	dropped []group
}

func matchPools(s spec, seen view) (all matches, err error) {
	left := slices.Clone(seen.groups)
	for _, p := range s.pools {
		m := match{pool: p}
		left = slices.DeleteFunc(left, func(g group) bool {
			ours := owns(s.cluster, g.Tags)
			named := g.Tags[tagPool] == p.Name || !ours && (g.name() == p.Name || g.name() == p.groupName())
			switch {
			case !named:
			case !ours && !s.Adopt:
				err = amazon.Invalid("pool %s: there is a node group %s that this Cluster did not make; "+
					"rename the pool, or take the group over with config.adopt: true", p.Name, g.name())
			case !ours && !p.fits(g):
				err = amazon.Invalid("pool %s: its config must describe the node group %s in order to adopt it; "+
					"that has nodeRoleARN %s, instanceTypes %v, amiType %s, subnets %v and capacity %s",
					p.Name, g.name(), aws.ToString(g.NodeRole), g.InstanceTypes, g.AmiType, g.Subnets, g.CapacityType)
			case m.kept.Nodegroup == nil && p.fits(g) && (!g.unusable() || g.name() == p.groupName()):
				m.kept = g
			default:
				m.old = append(m.old, g)
			}
			return named
		})
		all.pools = append(all.pools, m)
	}
	all.dropped = slices.DeleteFunc(left, func(g group) bool { return !owns(s.cluster, g.Tags) })
	return all, err
}

// unusable is true of a node group that will never be ACTIVE again.
func (g group) unusable() bool {
	return g.Status == types.NodegroupStatusCreateFailed || g.Status == types.NodegroupStatusDeleting || g.Status == types.NodegroupStatusDeleteFailed
}

// fits goes by what the config sets, so that leaving a field out replaces no node.
func (p pool) fits(g group) bool {
	var template types.LaunchTemplateSpecification
	if g.LaunchTemplate != nil {
		template = *g.LaunchTemplate
	}
	return g.name() == p.groupName() || p.NodeRoleARN == aws.ToString(g.NodeRole) && p.Spot == (g.CapacityType == types.CapacityTypesSpot) &&
		!differs(p.InstanceTypes, g.InstanceTypes) && !differs(p.Subnets, g.Subnets) &&
		(p.AMIType == "" || p.AMIType == string(g.AmiType)) && (p.DiskSize == 0 || p.DiskSize == aws.ToInt32(g.DiskSize)) &&
		(p.LaunchTemplate.Name == "" || p.LaunchTemplate.Name == aws.ToString(template.Name) && p.LaunchTemplate.Version == aws.ToString(template.Version))
}

func (p pool) target() string { return "pool/" + p.Name }

func (p pool) tags(s spec) map[string]string {
	tags := amazon.Tags(s.cluster, s.Tags)
	tags[tagPool] = p.Name
	return tags
}

func (all matches) tagSteps(s spec, tagged []string) (steps []step) {
	for _, m := range all.pools {
		if m.kept.Nodegroup != nil && !m.kept.unusable() {
			steps = append(steps, tagSteps(m.target(), m.kept.NodegroupArn, m.kept.Tags, m.tags(s), tagged)...)
		}
	}
	return steps
}

// steps adds nodes before it takes any away. grown are the node groups that earlier steps of this change have added nodes to.
func (all matches) steps(s spec, cluster *types.Cluster, grown []string) []step {
	var creations, changes, shrinks, deletions []step
	for _, m := range all.pools {
		switch {
		case m.kept.Nodegroup == nil:
			creations = append(creations, m.create(s, cluster, all.dropped))
		case m.kept.unusable():
			// Its name is needed for the new one.
			first := deletion(m.target(), m.kept)
			first.Disruptive = false
			if m.kept.Status == types.NodegroupStatusCreateFailed {
				first.failed = fmt.Sprintf("pool %s: node group %s has failed (%s)", m.Name, m.kept.name(), m.kept.issues())
			}
			again := m.create(s, cluster, all.dropped)
			again.adds, again.failed = false, first.failed
			changes = append(changes, first, again)
		default:
			for _, step := range m.changes() {
				if step.shrinks {
					step.blocked = all.degraded(func(g group) bool { return g != m.kept && slices.Contains(grown, g.name()) })
					shrinks = append(shrinks, step)
				} else {
					changes = append(changes, step)
				}
			}
		}
		for _, g := range m.old {
			step := deletion(m.target(), g)
			step.Verb, step.Reason = v1.VerbReplace, "its machine config has changed, so "+step.Reason
			step.blocked = all.degraded(func(g group) bool { return g == m.kept })
			deletions = append(deletions, step)
		}
	}
	for _, g := range all.dropped {
		step := deletion("pool/"+g.Tags[tagPool], g)
		// Any of the pools that stay may be this one under a new name.
		step.blocked = all.degraded(func(group) bool { return true })
		deletions = append(deletions, step)
	}
	return slices.Concat(creations, changes, shrinks, deletions)
}

// degraded says why no nodes may be taken away, if a node group that is to take their pods is degraded.
func (all matches) degraded(takesPods func(group) bool) string {
	for _, m := range all.pools {
		if g := m.kept; g.Nodegroup != nil && g.Status == types.NodegroupStatusDegraded && takesPods(g) {
			return fmt.Sprintf("node group %s is degraded (%s), so no other nodes are removed until it is active; fix it in EKS, or change pool %s",
				g.name(), g.issues(), m.Name)
		}
	}
	return ""
}

func deletion(target string, g group) step {
	step := newStep(v1.VerbDelete, target, "drain and delete node group "+g.name(), func(ctx context.Context, c *call) (*types.Update, error) {
		_, err := c.api.DeleteNodegroup(ctx, &sdk.DeleteNodegroupInput{ClusterName: c.name, NodegroupName: g.NodegroupName})
		if notFound(err) {
			err = nil
		}
		return nil, err
	})
	step.Disruptive = true
	if g.Status == types.NodegroupStatusDeleteFailed {
		step.failed = fmt.Sprintf("EKS could not delete node group %s (%s)", g.name(), g.issues())
	}
	return step
}

// size is a node group's least, present and greatest number of nodes.
type size struct{ min, desired, max int32 }

func (g group) size() size {
	if g.ScalingConfig == nil {
		return size{}
	}
	return size{aws.ToInt32(g.ScalingConfig.MinSize), aws.ToInt32(g.ScalingConfig.DesiredSize), aws.ToInt32(g.ScalingConfig.MaxSize)}
}

// sizeFrom leaves an autoscaled pool the size that it has, within its bounds.
func (p pool) sizeFrom(present int32) size {
	if bounds := p.Autoscale; bounds != nil {
		return size{bounds.Min, min(max(present, bounds.Min), bounds.Max), bounds.Max}
	}
	// EKS takes no maximum of 0.
	return size{p.Replicas, p.Replicas, max(p.Replicas, 1)}
}

func (s size) config() *types.NodegroupScalingConfig {
	return &types.NodegroupScalingConfig{MinSize: &s.min, DesiredSize: &s.desired, MaxSize: &s.max}
}

func (s size) String() string {
	if s.min == s.desired && s.max == max(s.desired, 1) {
		return fmt.Sprint(s.desired)
	}
	return fmt.Sprintf("%d (autoscale %d to %d)", s.desired, s.min, s.max)
}

func (p pool) taints() (taints []types.Taint) {
	effects := map[corev1.TaintEffect]types.TaintEffect{
		corev1.TaintEffectNoSchedule: types.TaintEffectNoSchedule, corev1.TaintEffectNoExecute: types.TaintEffectNoExecute,
		corev1.TaintEffectPreferNoSchedule: types.TaintEffectPreferNoSchedule,
	}
	for _, taint := range p.Taints {
		taints = append(taints, types.Taint{Key: &taint.Key, Value: amazon.Optional(taint.Value), Effect: effects[taint.Effect]})
	}
	return taints
}

// create starts an autoscaled pool at the size of the node group that it replaces, also one of a pool that it may be renamed from.
func (m match) create(s spec, cluster *types.Cluster, dropped []group) step {
	start := m.Replicas
	alike := slices.DeleteFunc(slices.Clone(dropped), func(g group) bool { return !m.fits(g) })
	for _, g := range slices.Concat(m.old, alike) {
		start = max(start, g.size().desired)
	}
	size := m.sizeFrom(start)
	input := sdk.CreateNodegroupInput{
		NodegroupName: new(m.groupName()), NodeRole: &m.NodeRoleARN, InstanceTypes: m.InstanceTypes, AmiType: types.AMITypes(m.AMIType),
		DiskSize: amazon.Optional(m.DiskSize), Subnets: givenOr(m.Subnets, vpcOf(cluster).SubnetIds), CapacityType: types.CapacityTypesOnDemand,
		ScalingConfig: size.config(), Labels: map[string]string{v1.LabelPool: m.Name}, Taints: m.taints(), Tags: m.tags(s),
	}
	maps.Copy(input.Labels, m.Labels)
	if m.Spot {
		input.CapacityType = types.CapacityTypesSpot
	}
	if template := m.LaunchTemplate; template.Name != "" {
		input.LaunchTemplate = &types.LaunchTemplateSpecification{Name: &template.Name, Version: &template.Version}
	} else {
		// A template may bring its own image, with which EKS takes no version.
		input.Version = cluster.Version
	}
	step := newStep(v1.VerbCreate, m.target(), "create node group "+m.groupName(), func(ctx context.Context, c *call) (*types.Update, error) {
		input.ClusterName, input.ClientRequestToken = c.name, c.clientToken(amazon.Text(input))
		_, err := c.api.CreateNodegroup(ctx, &input)
		return nil, final(err)
	})
	step.Count, step.adds, step.grows = size.desired, true, m.groupName()
	return step
}

// changes are those that a node group takes in place.
func (m match) changes() (steps []step) {
	g := m.kept
	add := func(what string, disruptive bool, input sdk.UpdateNodegroupConfigInput) {
		step := newStep(v1.VerbUpdate, m.target(), what, func(ctx context.Context, c *call) (*types.Update, error) {
			input.ClusterName, input.NodegroupName = c.name, g.NodegroupName
			input.ClientRequestToken = c.clientToken(amazon.Text(input))
			answer, err := c.api.UpdateNodegroupConfig(ctx, &input)
			if err != nil {
				return nil, final(err)
			}
			return answer.Update, nil
		})
		step.group, step.Disruptive = g.name(), disruptive
		steps = append(steps, step)
	}
	if has, wants := g.size(), m.sizeFrom(g.size().desired); has != wants {
		scaling := wants.config()
		if has.desired == wants.desired {
			// The autoscaler may have changed it since it was read.
			scaling.DesiredSize = nil
		}
		what := fmt.Sprintf("scale node group %s from %s to %s", g.name(), has, wants)
		add(what, wants.desired < has.desired, sdk.UpdateNodegroupConfigInput{ScalingConfig: scaling})
		steps[0].shrinks = wants.desired < has.desired
		if wants.desired > has.desired {
			steps[0].grows = g.name()
		}
	}
	set, dropped := maps.Clone(m.Labels), maps.Clone(g.Labels)
	maps.DeleteFunc(set, func(key, value string) bool { present, ok := g.Labels[key]; return ok && present == value })
	maps.DeleteFunc(dropped, func(key, _ string) bool { _, wanted := m.Labels[key]; return wanted || key == v1.LabelPool })
	if len(set)+len(dropped) > 0 {
		labels := &types.UpdateLabelsPayload{RemoveLabels: slices.Sorted(maps.Keys(dropped))}
		if len(set) > 0 {
			labels.AddOrUpdateLabels = set
		}
		keys := strings.Join(slices.Concat(slices.Sorted(maps.Keys(set)), labels.RemoveLabels), ", ")
		add(fmt.Sprintf("change the labels %s of node group %s", keys, g.name()), false, sdk.UpdateNodegroupConfigInput{Labels: labels})
	}
	added, removed := without(m.taints(), g.Taints, true), without(g.Taints, m.taints(), false)
	if len(added)+len(removed) > 0 {
		evicts := slices.ContainsFunc(added, func(t types.Taint) bool { return t.Effect == types.TaintEffectNoExecute })
		taints := &types.UpdateTaintsPayload{AddOrUpdateTaints: added, RemoveTaints: removed}
		add("change the taints of node group "+g.name(), evicts, sdk.UpdateNodegroupConfigInput{Taints: taints})
	}
	return steps
}

// without returns the taints that have no match in others. Key and effect identify a taint.
func without(taints, others []types.Taint, byValue bool) (left []types.Taint) {
	for _, a := range taints {
		if !slices.ContainsFunc(others, func(b types.Taint) bool {
			return aws.ToString(a.Key) == aws.ToString(b.Key) && a.Effect == b.Effect && (!byValue || aws.ToString(a.Value) == aws.ToString(b.Value))
		}) {
			left = append(left, a)
		}
	}
	return left
}

func (m match) upgrade(version string) step {
	name := m.groupName()
	if m.kept.Nodegroup != nil {
		name = m.kept.name()
	}
	what := fmt.Sprintf("upgrade node group %s to %s", name, version)
	step := newStep(v1.VerbReplace, m.target(), what, func(ctx context.Context, c *call) (*types.Update, error) {
		// Force is never set: it would evict pods despite their PodDisruptionBudgets.
		input := &sdk.UpdateNodegroupVersionInput{ClusterName: c.name, NodegroupName: &name, Version: &version}
		input.ClientRequestToken = c.clientToken(amazon.Text(input))
		answer, err := c.api.UpdateNodegroupVersion(ctx, input)
		if err != nil {
			return nil, final(err)
		}
		return answer.Update, nil
	})
	step.group, step.Disruptive = name, true
	return step
}
