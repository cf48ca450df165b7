// Package join is the machine driver for hosts that connect to the server. A host that runs a join command gets a Machine.
// The driver creates no instance: it only stores the host's public key, which lets the host open a tunnel.
package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Name is what a spec calls the driver.
const Name = "join"

const schema = `{
  "type": "object",
  "additionalProperties": false,
  "required": ["address", "key"],
  "properties": {
    "address": {"type": "string", "description": "The IPv4 address that other nodes reach the host at."},
    "key": {"type": "string", "pattern": "^[0-9a-f]{64}$", "description": "The SHA-256 of the host's public key. The join command sets it."}
  }
}`

// Config is the driver config of a joined Machine.
type Config struct {
	Address string `json:"address"`
	Key     string `json:"key"`
}

type driver struct {
	api     *client.Client
	tunnels *tunnel.Server
}

// New returns the driver. It is also an AgentDialer and an APIDialer.
func New(api *client.Client, tunnels *tunnel.Server) drivers.MachineDriver {
	return &driver{api, tunnels}
}

func (*driver) Info() drivers.Info {
	return drivers.Info{Name: Name, Description: "Takes hosts that run a join command and dial out.", ConfigSchema: json.RawMessage(schema), OwnHosts: true}
}

func (d *driver) store() jointoken.Store { return jointoken.Store{Secrets: d.api.Kube.CoreV1()} }

func (d *driver) admitted(ctx context.Context, m drivers.Machine) (*jointoken.Record, error) {
	record, err := d.store().Host(ctx, m.Namespace, m.Name)
	if errors.Is(err, jointoken.ErrNone) || err == nil && record.Machine != m.Ref {
		return nil, fmt.Errorf("the host of machine %s: %w", m.Name, drivers.ErrNotFound)
	}
	return record, err
}

func decode(m drivers.Machine) (c Config, err error) {
	if err = drivers.DecodeConfig(m.Config, &c); err != nil {
		return c, err
	}
	if address, _ := netip.ParseAddr(c.Address); !address.Is4() || !address.IsGlobalUnicast() {
		err = drivers.InvalidConfig(fmt.Errorf("config.address: %q is not an IPv4 address that other nodes could reach", c.Address))
	}
	return c, err
}

// Get never reports a disconnected host as gone.
func (d *driver) Get(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	if _, err := d.admitted(ctx, m); err != nil {
		return drivers.Instance{}, err
	}
	c, err := decode(m)
	return drivers.Instance{
		ProviderID: "join://" + m.Namespace + "/" + m.ID, State: "Admitted", Addresses: []v1.Address{{Type: corev1.NodeInternalIP, Address: c.Address}},
	}, err
}

func (d *driver) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	c, err := decode(m)
	if err != nil {
		return drivers.Instance{}, err
	}
	// Delete the key left by an abandoned machine of the same name.
	if old, err := d.store().Host(ctx, m.Namespace, m.Name); err == nil && old.Machine != m.Ref {
		if err := d.store().Delete(ctx, old); err != nil {
			return drivers.Instance{}, err
		}
	}
	if err := d.store().Admit(ctx, m, c.Key); err != nil && !apierrors.IsAlreadyExists(err) {
		return drivers.Instance{}, err
	}
	return d.Get(ctx, m)
}

func (d *driver) Update(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return d.Get(ctx, m)
}

// Delete tells the host to clean itself up. The gateway deletes the host's key when the host reports that it is done.
func (d *driver) Delete(ctx context.Context, m drivers.Machine) (drivers.Progress, error) {
	record, err := d.admitted(ctx, m)
	switch {
	case errors.Is(err, drivers.ErrNotFound):
		return drivers.Progress{}, nil
	case err != nil:
		return drivers.Progress{}, err
	case !record.Connected:
		return drivers.Progress{}, d.store().Delete(ctx, record)
	}
	if conn, err := d.tunnels.Dial(ctx, m.Ref, "leave"); err == nil {
		_ = conn.Close()
	}
	abandon := remedy.Command(m.Namespace, "delete", "machine", m.Name, "--abandon")
	what := "its host to report that it is clean (see " + agentapi.DataDir + "/leave.log there); if it is gone for good, use `" + abandon + "`"
	return drivers.Wait(2*time.Second, what), nil
}

func (d *driver) DialAgent(ctx context.Context, m drivers.Machine, _ drivers.AgentSource) (net.Conn, error) {
	return d.tunnels.Dial(ctx, m.Ref, "agent")
}

func (d *driver) DialAPI(ctx context.Context, m drivers.Machine) (net.Conn, error) {
	return d.tunnels.Dial(ctx, m.Ref, "api")
}

var _ handover.Redirector = (*driver)(nil)

func (d *driver) Redirect(ctx context.Context, m drivers.Machine, also *tunnel.Gateway) error {
	if _, err := d.admitted(ctx, m); errors.Is(err, drivers.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return d.tunnels.Redirect(ctx, m.Ref, also)
}
