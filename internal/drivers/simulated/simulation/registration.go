package simulation

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
)

// MayRegister reports whether the API server lets a kubelet create its Node.
func (c *Cluster) MayRegister(name string) bool { return c.admitted == nil || c.admitted.Has(name) }

func (a api) AdmitNodes(_ context.Context, names []string) error {
	var refused []string
	// No machine has a slash in its name, so this edit touches no machine.
	err := a.on(a.only("/"), func(c *Cluster) error {
		c.admitted = sets.New(names...)
		for _, name := range names {
			if m := c.named[name]; m != nil && c.Nodes[name] == nil && m.runs(nodeconfig.Kubelet) {
				refused = append(refused, name)
			}
		}
		return nil
	})
	// A kubelet that was refused tries again.
	for _, name := range refused {
		if err := a.on(a.only(name), func(*Cluster) error { return nil }); err != nil {
			return err
		}
	}
	return err
}
