// Package rotation replaces a cluster's certificates, CAs and keys, in phases that keep it working throughout.
package rotation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/controlplane"
	"slipway.dev/slipway/internal/drivers/native/model"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// tokenGrace is how long pods get to read their new tokens. Kubernetes' Go client does so once a minute.
const tokenGrace = 75 * time.Second

// The phases of a rotation, in order. Every node completes one before any starts the next.
const (
	// In trust the new keys are accepted beside the old.
	trust = "Trust"
	// In reissue the new keys are used, and the old still accepted.
	reissue = "Reissue"
	// In refresh the kubelets restart, and so give every pod a new token.
	refresh = "Refresh"
	// In rewrite every Secret is encrypted with the new key.
	rewrite = "Rewrite"
	// In drop the old keys are no longer accepted.
	drop = "Drop"
)

// rewritten is a rotation's From after the last Secret.
const rewritten = "done"

// Begin starts the rotation that the step's operation asks for. One that names no key only renews the certificates.
func Begin(c *model.Cluster) (out model.Outcome, err error) {
	op, s := c.Operation, c.State
	r := &model.Rotation{ID: op.ID, Keys: op.Keys, Phase: trust}
	if len(op.Keys) == 0 {
		r.Phase = drop
		if err := controlplane.RenewAll(c); err != nil {
			return out, err
		}
	} else {
		s.PKI.Trusted = nil
		next, err := s.PKI.Successor(c.Request.Cluster.Name, op.Keys, c.Now)
		if err != nil {
			return out, err
		}
		s.PKI.Trusted = next
	}
	s.Rotation = r
	out.Advance("the rotation to start")
	return out, nil
}

// Run goes on to the next phase once every node has reached the present one. It always ends the step.
func Run(ctx context.Context, c *model.Cluster, api model.API) (out model.Outcome, err error) {
	r, op := c.State.Rotation, c.Operation
	out = model.AwaitHealthy(c.Nodes)
	switch {
	case !out.Done():
	case op != nil && op.ID == r.ID && op.HoldAfter == r.Phase:
		out = hold(c)
	default:
		out, err = nextPhase(ctx, c, api)
	}
	out.EndStep = true
	if c.State.Rotation != nil {
		out.Label = fmt.Sprintf("the rotation (%s)", r.Phase)
	}
	return out, err
}

func hold(c *model.Cluster) model.Outcome {
	command := c.Command("rotate-certs", c.Request.Cluster.Name, "--continue")
	out := model.Outcome{Held: true}
	out.WaitInstead(30*time.Second, "`"+command+"`")
	out.Explain(v1.Wait{
		Reason:         "RotationHeld",
		Message:        "the rotation is held after its phase " + c.State.Rotation.Phase + ", as was asked for",
		NeedsAttention: true,
		Remedy:         "Continue it once the cluster's clients are prepared. No change to the spec is applied until it has finished.",
		Command:        command,
	})
	return out
}

func nextPhase(ctx context.Context, c *model.Cluster, api model.API) (out model.Outcome, err error) {
	s, r := c.State, c.State.Rotation
	newTokens, newEncryption := slices.Contains(r.Keys, v1.KeyServiceAccount), slices.Contains(r.Keys, v1.KeyEncryption)
	switch r.Phase {
	case trust:
		// The new keys and the old change places.
		old := *s.PKI
		old.Trusted = nil
		s.PKI = s.PKI.Trusted
		s.PKI.Trusted = &old
		s.PKI.ReadKeys = old.ReadKeys
		r.Phase = reissue
		err = controlplane.RenewAll(c)
	case reissue:
		r.Phase = refresh
		if newTokens {
			s.Generation++
		}
	case refresh:
		r.Phase, r.Since = rewrite, c.Now
	case rewrite:
		if newEncryption && r.From != rewritten {
			out.Advance("its Secrets to be encrypted under the new key")
			return out, rewriteSecrets(ctx, api, r)
		}
		if left := r.Since.Add(tokenGrace).Sub(c.Now); left > 0 && newTokens {
			out.WaitInstead(min(left, 5*time.Second), "pods to read their new tokens")
			return out, nil
		}
		r.Phase = drop
		s.PKI.Trusted = nil
		if newEncryption {
			s.PKI.ReadKeys = nil
		}
	default:
		s.Finish(r.ID)
		s.Rotation = nil
		return out, nil
	}
	out.Advance("its nodes")
	return out, err
}

// rewriteSecrets has the next page of Secrets stored again.
func rewriteSecrets(ctx context.Context, api model.API, r *model.Rotation) error {
	client, err := api()
	if err != nil {
		return err
	}
	next, err := client.RewriteSecrets(ctx, r.From)
	if err == nil {
		r.From = cmp.Or(next, rewritten)
	}
	return err
}
