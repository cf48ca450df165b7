package service

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/topology"
)

// Scale proposes a number of machines. It edits the Cluster, and so waits for approval and maintenance windows like any other edit.
func (gs Groups) Scale(ctx context.Context, g Group, replicas int32) (p *Proposal, err error) {
	if g.Cluster == "" {
		p, err = gs.scaleStandalone(ctx, g, replicas)
	} else {
		p, err = throughCluster(ctx, gs, g, "replicas", replicas, func(pool *v1.Pool, controlPlane *v1.ControlPlanePool) error {
			switch {
			case controlPlane != nil:
				controlPlane.Replicas = &replicas
			case pool.Autoscale != nil:
				return Refuse(ErrInvalid, "the pool has autoscale, so its size is the autoscaler's; change its min and max")
			default:
				pool.Replicas = &replicas
			}
			return nil
		})
	}
	if apierrors.IsInvalid(err) {
		err = refusal{ErrInvalid, err}
	}
	return p, err
}

// scaleStandalone scales a group that is in no Cluster's spec. No plan of the Cluster covers it, so it cannot wait for approval.
func (gs Groups) scaleStandalone(ctx context.Context, g Group, replicas int32) (*Proposal, error) {
	patch := gs.mergePatch(fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
	return gs.proposeForGroup(ctx, g, func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		if now, _, _ := unstructured.NestedInt64(stored.Object, "spec", "replicas"); int64(replicas) < now {
			switch held, err := gs.needsApproval(ctx, g); {
			case err != nil:
				return nil, err
			case held:
				return nil, Refuse(ErrState, "%s is not in the spec of its cluster, which has approval: Manual, so its deletions cannot wait for approval; "+
					"change spec.replicas in the %s's own file and apply that", g, stored.GetKind())
			}
		}
		return patch(ctx, stored, dryRun...)
	})
}

// needsApproval reports whether the cluster that a group belongs to holds disruptive work for approval.
func (gs Groups) needsApproval(ctx context.Context, g Group) (bool, error) {
	name, _, _ := unstructured.NestedString(g.Object.Object, "spec", "clusterName")
	cluster, err := gs.caller.Clusters(g.Object.GetNamespace()).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && cluster.NeedsApproval(), err
}

// throughCluster proposes an edit that gives one field of a group a value, and leaves it to the server to copy that to the group.
// The group may have been changed by itself while the spec kept this value. The server is then asked to copy it again.
func throughCluster[T int32 | bool](
	ctx context.Context, gs Groups, g Group, field string, value T, edit func(*v1.Pool, *v1.ControlPlanePool) error,
) (*Proposal, error) {
	p, err := gs.editInCluster(ctx, g, edit)
	if err != nil || g.OfEngine {
		return p, err
	}
	p.Again = func(ctx context.Context) (*Proposal, error) { return throughCluster(ctx, gs, g, field, value, edit) }
	part, err := resourceOf(gs.caller, g.Object).Get(ctx, g.Object.GetName(), metav1.GetOptions{})
	if err != nil || !topology.IsCopied(part, field, value) {
		return p, err
	}
	outcome := gs.mergePatch(fmt.Sprintf(`{"spec":{%q:%v}}`, field, value))
	recopy, err := gs.proposeForGroup(ctx, g, func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		// The plan shows what the server's copy will do.
		if len(dryRun) > 0 {
			return outcome(ctx, stored, dryRun...)
		}
		return gs.mergePatch(patchOf(stored, topology.Recopy(stored, field), nil))(ctx, stored)
	})
	if err != nil {
		return nil, err
	}
	if differs(recopy.Edits[0]) {
		p.add(recopy)
		p.notes = append(p.notes,
			fmt.Sprintf("%s differs from the spec of cluster %s. Changing it back waits for approval and maintenance windows, if the cluster has them.", g, g.Cluster))
	}
	return p, nil
}

func differs(edit preview.Edit) bool {
	return !equality.Semantic.DeepEqual(edit.Before.Object["spec"], edit.After.Object["spec"])
}

// Pause proposes to hold a group's rollouts, which takes effect at once, or to resume them.
func (gs Groups) Pause(ctx context.Context, g Group, paused bool) (*Proposal, error) {
	if !g.IsPool() {
		value := "null"
		if paused {
			value = `"true"`
		}
		return gs.patch(ctx, g, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, v1.AnnotationPaused, value))
	}
	edit := func(pool *v1.Pool, _ *v1.ControlPlanePool) error {
		pool.Paused = paused
		return nil
	}
	held, err := gs.needsApproval(ctx, g)
	if err != nil {
		return nil, err
	}
	// A paused pool takes a new config without approval, so the rollout of that config needs one.
	if held && !paused && g.Cluster != "" {
		return throughCluster(ctx, gs, g, "paused", paused, edit)
	}
	p, err := gs.patch(ctx, g, fmt.Sprintf(`{"spec":{"paused":%t}}`, paused))
	if err != nil {
		return nil, err
	}
	p.Again = func(ctx context.Context) (*Proposal, error) { return gs.Pause(ctx, g, paused) }
	if g.Cluster != "" {
		spec, err := gs.editInCluster(ctx, g, edit)
		if err != nil {
			return nil, err
		}
		p.add(spec)
	}
	if paused {
		// Stopping a rollout destroys nothing, and must work whatever else is wrong with the spec.
		p.reviewed = &Plan{Takeovers: p.Takeovers()}
		p.reviewed.ID = p.identify(*p.reviewed)
	}
	return p, nil
}

// Restart proposes to replace all of a group's machines.
func (gs Groups) Restart(ctx context.Context, g Group) (*Proposal, error) {
	now := time.Now().UTC().Format(time.RFC3339Nano)
	return gs.patch(ctx, g, fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, v1.AnnotationRestartedAt, now))
}

// undo proposes that a pool's machines be created as an earlier revision had it. What changes in place has no revisions, and stays.
func (gs Groups) undo(ctx context.Context, g Group, old v1.MachineTemplate) (*Proposal, error) {
	restore := func(config *v1.MachineConfig) {
		if config.Driver != old.Spec.Driver {
			config.CredentialSecret = old.Spec.CredentialSecret
		}
		config.Driver, config.Config, config.Bootstrap = old.Spec.Driver, old.Spec.Config, old.Spec.Bootstrap
	}
	// The pool goes first and in one write, so that no revision arises between the two.
	p, err := gs.proposeForGroup(ctx, g, gs.update(func(object *unstructured.Unstructured) error {
		spec, _ := object.Object["spec"].(jsonMap)
		return editAs(spec, func(pool *v1.MachineDeploymentSpec) error {
			template := &pool.Template
			restore(&template.Spec.MachineConfig)
			template.Spec.Roles, template.Spec.Zone = old.Spec.Roles, old.Spec.Zone
			template.Metadata.Annotations = machinegroup.Replace(template.Metadata.Annotations, []string{v1.AnnotationRestartedAt}, nil)
			if at, restarted := old.Metadata.Annotations[v1.AnnotationRestartedAt]; restarted {
				template.Metadata.Annotations[v1.AnnotationRestartedAt] = at
			}
			return nil
		})
	}))
	if err != nil || g.Cluster == "" {
		return p, err
	}
	spec, err := gs.editInCluster(ctx, g, func(pool *v1.Pool, _ *v1.ControlPlanePool) error {
		restore(&pool.Machine)
		return nil
	})
	if err != nil {
		return nil, err
	}
	held, err := gs.needsApproval(ctx, g)
	if err != nil {
		return nil, err
	}
	if held && differs(spec.Edits[0]) {
		p = spec
	} else {
		p.add(spec)
	}
	p.Again = func(ctx context.Context) (*Proposal, error) { return gs.undo(ctx, g, old) }
	return p, nil
}
