// Package puppet is a plugin for tests. Its engine misbehaves as its config says. Its machine driver forwards each call to the test, which
// listens at the Driver's endpoint.
package puppet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"slipway.dev/slipway/pkg/drivers"
)

// Seen is the state that the engine returns. It records everything that the engine received.
type Seen struct {
	Environment []string
	Call        drivers.Call
	Request     drivers.Request
	Deadline    bool
}

// rawStderr is the standard error from before the SDK replaced it.
var rawStderr = os.Stderr

// Engine is the plugin's engine.
type Engine struct{}

// Info describes the engine.
func (Engine) Info() drivers.Info {
	return drivers.Info{Name: "puppet", ConfigSchema: []byte(`{"properties": {"do": {"type": "string"}}}`),
		PoolSchema: []byte(`{"properties": {"size": {"type": "integer"}}}`)}
}

// Create does the same as Update.
func (e Engine) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.Update(ctx, r)
}

// Update does what config.do says. If the credential has a kubeconfig, that is the access to the cluster.
func (Engine) Update(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	var config struct {
		Do string `json:"do"`
	}
	if err := drivers.DecodeConfig(r.Config.DriverConfig, &config); err != nil {
		return drivers.Result{}, err
	}
	switch config.Do {
	case "crash":
		os.Exit(7)
	case "hang":
		select {}
	case "panic":
		panic("on purpose")
	case "nonsense":
		return drivers.Result{State: []byte("{")}, nil
	case "flood":
		fmt.Fprintln(os.Stderr, `{"level": "fatal", "msg": "last words"}`)
		_, _ = fmt.Fprintln(rawStderr, `{"@level": 30}`)
		for range 20000 {
			fmt.Fprintln(os.Stderr, strings.Repeat("flood ", 20))
		}
	case "blab":
		drivers.Log(ctx).Warnf("blab %s", r.Credential["token"])
		return drivers.Result{State: []byte(`"kept"`)},
			drivers.InvalidConfig(fmt.Errorf("blab %s%s", r.Credential["token"], drivers.CallOf(ctx).Environment["SERVER_ROLE"]))
	}
	_, deadline := ctx.Deadline()
	r.State = nil
	state, err := json.Marshal(Seen{os.Environ(), drivers.CallOf(ctx), r, deadline})
	result := drivers.Result{State: state}
	if kubeconfig := r.Credential["kubeconfig"]; kubeconfig != nil {
		result.Access = &drivers.Access{Endpoint: string(r.Credential["endpoint"]), Kubeconfig: kubeconfig}
	}
	return result, err
}

// Remove has nothing to do.
func (Engine) Remove(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}

// Maintain has nothing to do.
func (Engine) Maintain(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}

// Observe always reports a healthy cluster.
func (Engine) Observe(context.Context, drivers.Request) (drivers.Observation, error) {
	return drivers.Observation{}, nil
}

// Reply is the test's response to a POST of a drivers.Machine, at the path that names the method.
type Reply struct {
	drivers.Instance
	Login   drivers.SSHAccess
	Missing bool
}

// Machines is the machine driver.
type Machines struct{}

// Info describes the machine driver.
func (Machines) Info() drivers.Info {
	return drivers.Info{Name: "puppet", ConfigSchema: []byte(`{"type": "object"}`), Access: []drivers.AccessMode{drivers.AccessSSH, drivers.AccessJoin}}
}

func forward(ctx context.Context, method string, m drivers.Machine) (reply Reply, err error) {
	body, err := json.Marshal(m)
	if err != nil {
		return reply, err
	}
	response, err := http.Post(drivers.CallOf(ctx).Endpoint+"/"+method, "application/json", bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	if err = errors.Join(json.NewDecoder(response.Body).Decode(&reply), response.Body.Close()); reply.Missing {
		err = drivers.ErrNotFound
	}
	return reply, err
}

// Get forwards the call to the test.
func (Machines) Get(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	reply, err := forward(ctx, "get", m)
	return reply.Instance, err
}

// Create forwards the call to the test.
func (Machines) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	reply, err := forward(ctx, "create", m)
	return reply.Instance, err
}

// Update does the same as Get.
func (d Machines) Update(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return d.Get(ctx, m)
}

// Delete forwards the call to the test.
func (Machines) Delete(ctx context.Context, m drivers.Machine) (drivers.Progress, error) {
	reply, err := forward(ctx, "delete", m)
	return reply.Progress, err
}

// SSHAccess forwards the call to the test.
func (Machines) SSHAccess(ctx context.Context, m drivers.Machine) (drivers.SSHAccess, error) {
	reply, err := forward(ctx, "get", m)
	return reply.Login, err
}
