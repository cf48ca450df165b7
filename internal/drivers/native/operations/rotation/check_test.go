package rotation

import (
	"context"
	"errors"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestARotationIsRefusedOnlyIfItCouldCutPodsOffFromTheAPIServer(t *testing.T) {
	errSilent := errors.New("no answer")
	ask := func(_ context.Context, n *model.Node) error {
		if n.Status == nil {
			return errSilent
		}
		return nil
	}
	for name, test := range map[string]struct {
		edit func(*model.Cluster)
		want error
	}{
		"the CAs":                 {func(*model.Cluster) {}, drivers.ErrInvalidConfig},
		"the service account key": {func(c *model.Cluster) { c.Operation.Keys = []v1.Key{v1.KeyServiceAccount} }, drivers.ErrInvalidConfig},
		"the encryption key":      {func(c *model.Cluster) { c.Operation.Keys = []v1.Key{v1.KeyEncryption} }, nil},
		"only certificates":       {func(c *model.Cluster) { c.Operation.Keys = nil }, nil},
		"a current agent":         {func(c *model.Cluster) { c.Nodes[0].Status.PreparesKubeProxy = true }, nil},
		"a silent agent":          {func(c *model.Cluster) { fake.Silent(c.Nodes[0]) }, errSilent},
		"a second API server":     {func(c *model.Cluster) { c.Nodes = append(c.Nodes, fake.Server("b")) }, nil},
		"no kube-proxy":           {func(c *model.Cluster) { c.Request.Config.Components.KubeProxy.Disabled = true }, nil},
		"an older kube-proxy":     {func(c *model.Cluster) { c.State.Version = "v1.32.9" }, nil},
	} {
		c, _ := fake.Cluster(fake.Server("a"), fake.Worker("w"))
		c.State.Version = "v1.33.0"
		c.Operation = &drivers.Operation{OperationSpec: v1.OperationSpec{Keys: []v1.Key{v1.KeyAuthorities}}}
		test.edit(c)
		if err := Check(t.Context(), c, ask); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}
