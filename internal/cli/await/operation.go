package await

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Request waits until an Operation or an EtcdSnapshot is done or held. It gives up at the third failure, or after a minute of failing.
func (w Waiter) Request(ctx context.Context, to *target.Target, request *unstructured.Unstructured, step string) error {
	const maxFailures = 3
	var failures int
	var failingSince time.Time
	return w.ui.Steps.Run(step, func() error {
		return w.Poll(ctx, func() (string, error) {
			seen, err := to.Resource(request).Get(ctx, request.GetName(), metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			phase, _, _ := unstructured.NestedString(seen.Object, "status", "phase")
			message, _, _ := unstructured.NestedString(seen.Object, "status", "message")
			observed, _, _ := unstructured.NestedInt64(seen.Object, "status", "observedGeneration")
			if !strings.HasPrefix(message, v1.RetryingAfter) {
				failingSince = time.Time{}
			} else if failingSince.IsZero() {
				failures++
				failingSince = time.Now()
			}
			switch v1.OperationPhase(phase) {
			case v1.OperationSucceeded:
				return "", nil
			case v1.OperationFailed:
				return "", Final(errors.New(message))
			case v1.OperationHeld:
				if observed < seen.GetGeneration() {
					return service.NoServer, nil
				}
				return "", nil
			}
			if !failingSince.IsZero() && (failures >= maxFailures || time.Since(failingSince) > time.Minute) {
				return "", Final(fmt.Errorf("the server keeps %s", message))
			}
			return cmp.Or(message, service.NoServer), nil
		})
	})
}

// Operate requests an Operation and follows it.
func (w Waiter) Operate(ctx context.Context, to *target.Target, spec v1.OperationSpec, wait bool, step string) error {
	o, err := to.Service().Operations().Request(ctx, to.Namespace, spec)
	if err != nil {
		return err
	}
	return w.Follow(ctx, to, o, wait, step)
}

// Follow prints the outcome of an Operation or, if wait is false, how to look it up.
func (w Waiter) Follow(ctx context.Context, to *target.Target, o *v1.Operation, wait bool, step string) (err error) {
	if !wait {
		w.ui.Say("operation/%s is requested", o.Name)
		w.ui.Tell("`%s` shows whether it runs, waits or has been refused.", w.flags.Suggest(o.Namespace, "get", "operation", o.Name))
		return nil
	}
	if err := w.Request(ctx, to, target.Object("Operation", o.Namespace, o.Name), step); err != nil {
		if ctx.Err() != nil {
			w.ui.Tell("operation/%s stays requested; `%s` withdraws it if it has changed nothing yet.",
				o.Name, w.flags.Suggest(o.Namespace, "delete", "operation", o.Name))
		}
		return fmt.Errorf("operation/%s: %w", o.Name, err)
	}
	if o, err = to.Operations(o.Namespace).Get(ctx, o.Name, metav1.GetOptions{}); err == nil {
		w.ui.Say("operation/%s %s", o.Name, strings.TrimSuffix(strings.ToLower(string(o.Status.Phase))+": "+o.Status.Message, ": "))
	}
	return err
}
