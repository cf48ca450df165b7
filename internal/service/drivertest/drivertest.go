// Package drivertest runs the conformance suites on a plugin's binary.
package drivertest

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/controllers/plugins"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
)

// Suite is a conformance suite that is ready to run.
type Suite struct {
	// Name is Engine or Machine driver.
	Name  string
	Check func(context.Context, conformance.Reporter) error
}

// Plugin is a plugin under test. It is killed and restarted for each call.
type Plugin struct {
	ctx     context.Context
	path    string
	process *plugins.Process
	err     error
}

// Start starts a plugin. It must be closed.
func Start(ctx context.Context, path string) (*Plugin, error) {
	process, err := plugins.Start(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// The clean-up needs it after an interrupt too.
	return &Plugin{ctx: context.WithoutCancel(ctx), path: path, process: process}, nil
}

// Close ends the plugin, and returns why it did not start again, if it once did not.
func (p *Plugin) Close() error {
	p.process.Close()
	return p.err
}

// restart returns the process that has ended if no new one starts, so that the call fails.
func (p *Plugin) restart() *plugins.Process {
	p.process.Close()
	next, err := plugins.Start(p.ctx, p.path)
	if err != nil {
		p.err = fmt.Errorf("%s did not start again: %w", p.path, err)
	} else {
		p.process = next
	}
	return p.process
}

// Suites returns those that the cases ask for, or all that is wrong with the cases.
func (p *Plugin) Suites(cases Cases, namespace string, credential drivers.Credential) (suites []Suite, err error) {
	engine, machine := p.process.Engine(), p.process.Machine()
	if cases == (Cases{}) {
		if engine != nil {
			cases.Engine = &engineCase{}
		}
		if machine != nil {
			cases.Machine = &machineCase{}
		}
	}
	var problems field.ErrorList
	if c := cases.Engine; c != nil {
		if engine == nil {
			return nil, errors.New("engine: the plugin has none")
		}
		suite := conformance.EngineSuite{
			New:           func() drivers.Engine { return p.restart().Engine() },
			Namespace:     namespace,
			Credential:    credential,
			InvalidConfig: c.InvalidConfig,
		}
		suite.Config, problems = c.configuration(field.NewPath("engine"), engine.Info(), drivers.Configuration{})
		if c.Changed != nil {
			changed, more := c.Changed.configuration(field.NewPath("engine", "changed"), engine.Info(), suite.Config)
			suite.Changed, problems = &changed, append(problems, more...)
		}
		suites = append(suites, Suite{"Engine", suite.Check})
	}
	if c := cases.Machine; c != nil {
		if machine == nil {
			return nil, errors.New("machine: the plugin has no machine driver")
		}
		problems = append(problems, validation.Config(field.NewPath("machine"), machine.Info().Name, machine.Info().ConfigSchema, c.Config)...)
		suites = append(suites, Suite{"Machine driver", conformance.Suite{
			New:           func() drivers.MachineDriver { return p.restart().Machine() },
			Namespace:     namespace,
			Config:        c.Config,
			Credential:    credential,
			InvalidConfig: c.InvalidConfig,
		}.Check})
	}
	if len(problems) > 0 {
		return nil, errors.New(validation.Text(problems))
	}
	return suites, nil
}
