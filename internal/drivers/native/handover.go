package native

import (
	"cmp"
	"context"
	"fmt"

	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/drivers/native/builder"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/operations/snapshots"
	"slipway.dev/slipway/pkg/drivers"
)

var _ handover.Surveyor = (*engine)(nil)

// Survey asks every agent, and changes nothing. State that is older than the nodes would roll them all back at once, which compare is to find.
func (e *engine) Survey(ctx context.Context, r drivers.Request, compare bool) (problems []string, err error) {
	if _, err := nodeconfig.ParseRevision(r.Config.Pins[model.RevisionKey]); err != nil {
		return nil, err
	}
	s, err := e.open(r)
	if err != nil {
		return nil, err
	}
	c := s.cluster
	s.builder.Binaries = builder.Placeholders{Cache: e.Releases}
	if err := snapshots.Seal(c); err != nil {
		return nil, err
	}
	e.agents.ReadOnly(c).AskAll(ctx, c.Nodes)
	input := c.ConfigInput()
	for _, n := range c.Nodes {
		switch {
		case n.Result.Err != nil:
			problems = append(problems, fmt.Sprintf("machine %s: %v", n.Name, n.Result.Err))
		case compare && n.Status != nil && n.Staying():
			// An earlier restore of the same backup has raised the epoch, and changed nothing else.
			input.Epoch = cmp.Or(n.Status.Epoch, r.Epoch)
			config, err := s.builder.Build(input, n, false)
			if err != nil {
				return nil, err
			}
			current := config.Hash()
			// A node may still have the snapshot settings of the release that wrote the backup.
			config.Snapshots = snapshots.FormerSettings(c, config.Snapshots)
			if n.Status.NodeConfigHash != current && n.Status.NodeConfigHash != config.Hash() {
				problems = append(problems, fmt.Sprintf("machine %s is not as the backup has it, and would be taken back to that", n.Name))
			}
		}
	}
	return problems, nil
}
