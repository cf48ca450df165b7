// Package conformance tests a driver against what Slipway relies on: Suite a machine driver, and
// EngineSuite an engine. Each has Run for a Go test, and Check for any other program.
package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/pkg/drivers"
)

// cleanUpLimit is enough for a cloud to delete a cluster.
const cleanUpLimit = time.Hour

// Reporter is given each check by name, runs it and returns its error.
type Reporter func(name string, check func() error) error

type check struct {
	name string
	run  func(context.Context) error
}

// runChecks stops at the first failure, since each check builds on those before it. It always cleans up.
func runChecks(ctx context.Context, report Reporter, checks []check, cleanUp func(context.Context) error) (err error) {
	if report == nil {
		report = func(_ string, check func() error) error { return check() }
	}
	run := func(ctx context.Context, c check) error {
		if err := report(c.name, func() error { return c.run(ctx) }); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		return nil
	}
	for _, c := range slices.DeleteFunc(checks, func(c check) bool { return c.run == nil }) {
		if err = run(ctx, c); err != nil {
			break
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
	defer cancel()
	return errors.Join(err, run(ctx, check{"What the checks made is deleted", cleanUp}))
}

// only leaves out a check that does not apply.
func only(applies bool, run func(context.Context) error) func(context.Context) error {
	if applies {
		return run
	}
	return nil
}

// until repeats a step for as long as it asks to be waited for.
func until(ctx context.Context, step func() (drivers.Progress, error)) error {
	for {
		progress, err := step()
		if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
			progress, err = drivers.Wait(later.After, "the driver to take requests again: "+err.Error()), nil
		}
		if err != nil || progress.Done() {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w while %s", context.Cause(ctx), progress)
		case <-time.After(max(progress.RetryAfter, 10*time.Millisecond)):
		}
	}
}

// answer repeats a call for as long as it is throttled.
func answer[T any](ctx context.Context, call func() (T, error)) (value T, err error) {
	err = until(ctx, func() (drivers.Progress, error) {
		value, err = call()
		return drivers.Progress{}, err
	})
	return value, err
}

// wantKind returns an error unless err is of the given kind. The returned error does not wrap err.
func wantKind(err, kind error) error {
	switch {
	case errors.Is(err, kind):
		return nil
	case err == nil:
		return fmt.Errorf("want the error %q, and got none", kind.Error())
	}
	return fmt.Errorf("want the error %q, and got one of another kind: %s", kind.Error(), err.Error())
}

func newRef(namespace, name string) drivers.Ref {
	return drivers.Ref{Namespace: namespace, Name: name, ID: strings.ToLower(rand.Text()[:16])}
}
