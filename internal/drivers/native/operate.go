package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// busy names the work that has the cluster to itself.
func (c *cluster) busy() v1.OperationType {
	switch {
	case c.state.Restore != nil:
		return v1.OperationRestore
	case c.state.Rotation != nil:
		return v1.OperationRotate
	}
	return ""
}

func (c *cluster) finish(id string) {
	const kept = 16
	c.state.Finished = append(c.state.Finished[max(0, len(c.state.Finished)-kept+1):], id)
}

// operate starts an operation unless it runs. A restore and a rotation then go on with every step, whoever asks for that.
func (c *cluster) operate(ctx context.Context) (err error) {
	op, s := c.operation, c.state
	switch {
	case slices.Contains(s.Finished, op.ID):
		return nil
	case op.Type == v1.OperationResume:
		return c.resume(ctx)
	case op.Type == v1.OperationRestore && (s.Restore == nil || s.Restore.ID != op.ID):
		return c.verifyRestore(ctx)
	case s.PKI == nil:
		return drivers.InvalidConfig(errors.New("the cluster has no keys; restore it first"))
	case op.Type == v1.OperationRotate && c.busy() == "":
		return c.startRotation()
	}

	if err := c.converge(ctx, false); err != nil || slices.Contains(s.Finished, op.ID) {
		return err
	}
	// What a person asks for now waits for no window, and takes along nothing that does.
	if op.Machine != "" && (c.progress.Done() || c.held) {
		c.progress = drivers.Progress{}
		return c.maintain(ctx)
	}
	c.wait("the operation before it")
	return nil
}

func (c *cluster) subject() (*node, error) {
	found := c.where(func(n *node) bool { return n.Name == c.operation.Machine && n.staying() })
	if len(found) == 0 {
		return nil, drivers.InvalidConfig(fmt.Errorf("%s is no machine that has joined this cluster and stays", c.operation.Machine))
	}
	return found[0], nil
}

// maintain takes a node out of service, and for a reboot also through that and back.
func (c *cluster) maintain(ctx context.Context) error {
	n, err := c.subject()
	if err != nil {
		return err
	}
	defer func() {
		if n.pending() {
			c.wait(n.Name + ": " + n.outcome.WaitingFor)
		}
	}()
	n.ForReboot = c.operation.Type == v1.OperationReboot
	if !n.Maintenance {
		if refusal := c.refuseDisruption(ctx, n, nil, true); refusal != "" {
			c.progress = drivers.Wait(time.Second, refusal)
			return nil
		}
		n.Maintenance = true
		c.next(n.Name + " to be drained")
		return nil
	}
	if n.Rebooting == "" && !c.drain(ctx, n) {
		return nil
	}
	if c.operation.Type == v1.OperationMaintain {
		c.finish(c.operation.ID)
		return nil
	}
	switch err := c.ask(ctx, n); {
	case err != nil:
		c.progress = drivers.Wait(2*time.Second, n.Name+" to answer")
	case n.Rebooting == "":
		n.Rebooting = n.status.BootID
		c.next(n.Name + " to reboot")
	case n.Rebooting == n.status.BootID:
		c.progress = drivers.Wait(3*time.Second, n.Name+" to reboot")
		return n.agent.Reboot(ctx, n.Rebooting)
	case !n.healthy():
		n.wait(cmp.Or(trouble(n.status), "its plan to be applied"))
	default:
		return c.resume(ctx)
	}
	return nil
}

// resume touches nothing but its own node, so it may come between the steps of other work.
func (c *cluster) resume(ctx context.Context) error {
	n, err := c.subject()
	if err != nil {
		return err
	}
	if !c.uncordon(ctx, n, kubeletVersion(n.Pins, n.Version)) {
		c.wait(n.Name + ": " + n.outcome.WaitingFor)
		return nil
	}
	n.Maintenance, n.ForReboot, n.Rebooting = false, false, ""
	c.finish(c.operation.ID)
	return nil
}
