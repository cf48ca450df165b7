package native

import (
	"cmp"
	"context"
	"fmt"

	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/pkg/drivers"
)

var _ handover.Surveyor = (*engine)(nil)

// Survey asks every agent. State that is older than the nodes would take them all back at once, which is what compare is to find.
func (e *engine) Survey(ctx context.Context, r drivers.Request, compare bool) (problems []string, err error) {
	c, err := e.open(r)
	if err != nil {
		return nil, err
	}
	c.planning = true
	if err := c.seal(); err != nil {
		return nil, err
	}
	each(c.nodes, func(n *node) { n.outcome.Err = c.ask(ctx, n) })
	input := c.planInput()
	for _, n := range c.nodes {
		switch {
		case n.outcome.Err != nil:
			problems = append(problems, fmt.Sprintf("machine %s: %v", n.Name, n.outcome.Err))
		case compare && n.status != nil && n.staying():
			// An earlier restore of the same backup has raised the epoch, and changed nothing else.
			input.Epoch = cmp.Or(n.status.Epoch, r.Epoch)
			plan, err := c.build(input, n, false)
			if err != nil {
				return nil, err
			}
			current := plan.Hash()
			// A node may still have the snapshot settings of the release that wrote the backup.
			plan.Snapshots = c.formerSnapshotSettings(plan.Snapshots)
			if n.status.NodeConfigHash != current && n.status.NodeConfigHash != plan.Hash() {
				problems = append(problems, fmt.Sprintf("machine %s is not as the backup has it, and would be taken back to that", n.Name))
			}
		}
	}
	return problems, nil
}
