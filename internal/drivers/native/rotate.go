package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// tokenGrace is how long pods get to read their new tokens. Kubernetes' Go client does so once a minute.
const tokenGrace = 75 * time.Second

// rotation is a change of keys that is under way.
type rotation struct {
	ID   string   `json:"id"`
	Keys []v1.Key `json:"keys,omitempty"`
	// Phase is the one that the nodes are being brought to.
	Phase string `json:"phase"`
	// Since is when the nodes had all reached it, and From where the rewriting of Secrets goes on.
	Since time.Time `json:"since,omitzero"`
	From  string    `json:"from,omitempty"`
}

// The phases of a rotation, in order. Every node completes one before any starts the next.
const (
	// In trust the new keys are accepted beside the old.
	trust = "Trust"
	// In reissue the new keys are used, and the old still accepted.
	reissue = "Reissue"
	// In refresh the kubelets restart, and so give every pod a new token.
	refresh = "Refresh"
	// In rewrite every Secret is stored under the new key.
	rewrite = "Rewrite"
	// In drop the old keys are no longer accepted.
	drop = "Drop"
)

func (c *cluster) startRotation() (err error) {
	op, s := c.operation, c.state
	r := &rotation{ID: op.ID, Keys: op.Keys, Phase: trust}
	if len(op.Keys) == 0 {
		r.Phase, err = drop, c.renewAll()
	} else {
		s.PKI.Trusted = nil
		var next *nodeconfig.PKI
		if next, err = s.PKI.Successor(c.request.Cluster.Name, op.Keys, c.now); err == nil {
			s.PKI.Trusted = next
		}
	}
	if err == nil {
		s.Rotation = r
		c.next("the rotation to start")
	}
	return err
}

func (c *cluster) renewAll() error {
	for _, n := range c.nodes {
		c.renew(n)
	}
	return c.issueAdmin()
}

// rotate goes on to the next phase once every node has reached the present one.
func (c *cluster) rotate(ctx context.Context) (err error) {
	s, r := c.state, c.state.Rotation
	defer func() {
		if s.Rotation != nil {
			c.progress.WaitingFor = fmt.Sprintf("the rotation (%s): %s", r.Phase, c.progress.WaitingFor)
		}
	}()
	if !c.settled(anyNode) || !c.coreHealthy() {
		return nil
	}
	if c.operation != nil && c.operation.ID == r.ID && c.operation.HoldAfter == r.Phase {
		held := c.advisor().rotationHeld(r.Phase)
		c.explain(held)
		c.told.Held, c.progress = true, drivers.Wait(30*time.Second, "`"+held.Command+"`")
		return nil
	}
	switch r.Phase {
	case trust:
		old := *s.PKI
		s.PKI, old.Trusted = s.PKI.Trusted, nil
		s.PKI.Trusted, s.PKI.ReadKeys, r.Phase = &old, old.ReadKeys, reissue
		err = c.renewAll()
	case reissue:
		if r.Phase = refresh; slices.Contains(r.Keys, v1.KeyServiceAccount) {
			s.Generation++
		}
	case refresh:
		r.Phase, r.Since = rewrite, c.now
	case rewrite:
		if done, err := c.rewriteSecrets(ctx); !done {
			return err
		}
		if left := r.Since.Add(tokenGrace).Sub(c.now); left > 0 && slices.Contains(r.Keys, v1.KeyServiceAccount) {
			c.progress = drivers.Wait(min(left, 5*time.Second), "pods to read their new tokens")
			return nil
		}
		if s.PKI.Trusted, r.Phase = nil, drop; slices.Contains(r.Keys, v1.KeyEncryption) {
			s.PKI.ReadKeys = nil
		}
	default:
		c.finish(r.ID)
		s.Rotation = nil
		return nil
	}
	c.next("its nodes")
	return err
}

// rewritten is a rotation's From after the last Secret.
const rewritten = "done"

func (c *cluster) rewriteSecrets(ctx context.Context) (done bool, err error) {
	r := c.state.Rotation
	if r.From == rewritten || !slices.Contains(r.Keys, v1.KeyEncryption) {
		return true, nil
	}
	c.next("its Secrets to be encrypted under the new key")
	client, err := c.workload()
	if err != nil {
		return false, err
	}
	next, err := client.RewriteSecrets(ctx, r.From)
	if err == nil {
		r.From = cmp.Or(next, rewritten)
	}
	return false, err
}

func (e *engine) Issue(_ context.Context, r drivers.Request, identity drivers.Identity) (cert, key []byte, err error) {
	s, err := readState(r.State)
	if err != nil || s.PKI == nil {
		return nil, nil, cmp.Or(err, errors.New("the cluster has no keys"))
	}
	pair, err := s.PKI.Cluster.Issue(pki.Subject{CommonName: identity.User, Groups: identity.Groups, Client: true, Lifetime: identity.Lifetime}, e.Clock.Now())
	return []byte(pair.Cert), []byte(pair.Key), err
}
