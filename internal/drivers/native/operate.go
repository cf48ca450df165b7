package native

import (
	"context"
	"errors"
	"slices"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/operations/maintenance"
	"slipway.dev/slipway/internal/drivers/native/operations/rotation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// operate starts the step's operation unless it is in progress. A restore and a rotation then continue in the phases of every step.
func operate(ctx context.Context, s *step) (out model.Outcome, err error) {
	c, op, state := s.cluster, s.cluster.Operation, s.cluster.State
	switch {
	case slices.Contains(state.Finished, op.ID):
		return out, nil
	case op.Type == v1.OperationResume:
		return maintenance.Resume(ctx, c, s.api)
	case op.Type == v1.OperationRestore && (state.Restore == nil || state.Restore.ID != op.ID):
		return s.restorer.Begin(ctx)
	case state.PKI == nil:
		return out, drivers.InvalidConfig(errors.New("the cluster has no keys; restore it first"))
	case op.Type == v1.OperationRotate && state.Busy() == "":
		if err := rotation.Check(ctx, c, s.agents.Ask); err != nil {
			return out, err
		}
		return rotation.Begin(c)
	}

	out, err = walk(ctx, s, phases, running)
	if err != nil || slices.Contains(state.Finished, op.ID) {
		return out, err
	}
	// What a person asks for now waits for no maintenance window, and takes along nothing that does.
	if op.Machine != "" && (out.Done() || out.OnHold) {
		own, err := maintenance.Run(ctx, c, s.api, s.agents)
		out.Progress = drivers.Progress{}
		out.Merge(own)
		return out, err
	}
	out.Wait("the operation before it")
	return out, nil
}
