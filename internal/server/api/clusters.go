package api

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// withCluster reads, as the caller, the Cluster that the path names.
func withCluster(handle func(*call, *v1.Cluster) error) func(*call) error {
	return func(c *call) error {
		cluster, err := c.service.Clusters().Get(c.ctx, c.namespace, c.name)
		if err != nil {
			return err
		}
		return handle(c, cluster)
	}
}

func explain(c *call, cluster *v1.Cluster) error {
	report, err := c.service.Diagnostics().Why(c.ctx, cluster)
	if err != nil {
		return err
	}
	return send(c, report)
}

func getTimeline(c *call, cluster *v1.Cluster) error {
	moments, err := c.service.Diagnostics().Timeline(c.ctx, cluster)
	if err != nil {
		return err
	}
	return send(c, wire.Timeline{Items: moments})
}

func getLogs(c *call, cluster *v1.Cluster) error {
	lines, err := c.number("tail", 200, 10_000)
	if err != nil {
		return err
	}
	logs, err := c.service.Diagnostics().Logs(c.ctx, cluster, c.r.PathValue("machine"), c.query("process"), lines)
	if err != nil {
		return err
	}
	return send(c, logs)
}

func getKubeconfig(c *call, cluster *v1.Cluster) error {
	ask, err := receive[wire.KubeconfigRequest](c)
	if err != nil {
		return err
	}
	request := service.KubeconfigRequest{Admin: ask.Admin, User: ask.User, Groups: ask.Groups}
	c.detail = fmt.Sprintf("ttl=%q user=%q groups=%q", ask.TTL, ask.User, ask.Groups)
	if ask.Admin {
		c.detail = "admin"
	}
	if ask.TTL != "" {
		ttl, err := time.ParseDuration(ask.TTL)
		if err != nil {
			return service.Invalid("ttl", "must be a length of time, such as 8h")
		}
		request.TTL = &ttl
	}
	given, err := c.service.Kubeconfigs().Get(c.ctx, cluster, request)
	if err != nil {
		return err
	}
	answer := wire.Kubeconfig{Kubeconfig: string(given.Text), Admin: given.Admin}
	if issued := given.Identity; issued != nil {
		c.detail = fmt.Sprintf("ttl=%s user=%q groups=%q", issued.Lifetime, issued.User, issued.Groups)
		answer.User, answer.Expires = issued.User, given.Expires.UTC().Format(time.RFC3339)
	} else if given.Admin {
		c.detail = "admin"
	}
	return send(c, answer)
}

func scale(c *call, cluster *v1.Cluster) error {
	ask, err := receive[wire.Scale](c)
	switch {
	case err != nil:
		return err
	case ask.Replicas == nil:
		return service.Invalid("replicas", "is missing")
	case len(content.IsDNS1123Label(ask.Pool)) > 0:
		return service.Invalid("pool", "must be a pool's name, control-plane or etcd")
	}
	c.detail = fmt.Sprintf("%s=%d", ask.Pool, *ask.Replicas)
	g, err := c.service.Groups().Find(c.ctx, c.namespace, v1.PoolName(cluster.Name, ask.Pool), service.GroupKinds)
	if errors.Is(err, service.ErrNotFound) || err == nil && g.Cluster != cluster.Name {
		return service.Invalid("pool", fmt.Sprintf("the spec of cluster %s has made no such pool", cluster.Name))
	} else if err != nil {
		return err
	}
	p, err := c.service.Groups().Scale(c.ctx, g, *ask.Replicas)
	return c.conclude(p, blame("replicas", err))
}

// blame attributes a validation error in a spec to the request field that caused it.
func blame(field string, err error) error {
	if !errors.Is(err, service.ErrInvalid) {
		return err
	}
	if found := faults(err); len(found) > 0 {
		return service.Invalid(field, found[0].Message)
	}
	return service.Invalid(field, err.Error())
}

func upgrade(c *call, cluster *v1.Cluster) error {
	ask, err := receive[wire.Upgrade](c)
	if err != nil {
		return err
	}
	if ask.CancelRefresh {
		return cancelRefresh(c, cluster, ask)
	}
	c.detail = ask.Version
	if ask.Force {
		c.detail += " force"
	}
	if ask.Refresh {
		c.detail = strings.TrimSpace(c.detail + " refresh")
	}
	p, err := c.service.Clusters().Upgrade(c.ctx, cluster, service.UpgradeRequest{Version: ask.Version, Force: ask.Force, Refresh: ask.Refresh})
	if err != nil {
		return err
	}
	if ask.Version == "" {
		return blame("refresh", c.conclude(p, nil))
	}
	return blame("version", c.conclude(p, nil))
}

func cancelRefresh(c *call, cluster *v1.Cluster, ask wire.Upgrade) error {
	if ask != (wire.Upgrade{CancelRefresh: true}) {
		return service.Invalid("cancelRefresh", "cannot be combined with another field")
	}
	c.detail = "cancel refresh"
	return c.conclude(c.service.Clusters().CancelRefresh(c.ctx, cluster))
}

func approve(c *call, cluster *v1.Cluster) error {
	ask, err := receive[wire.Approval](c)
	if err != nil {
		return err
	}
	c.detail = ask.Hash
	if ask.Hash == "" {
		return service.Invalid("hash", "is missing")
	}
	if err := c.service.Access().Require(c.ctx, service.On("patch", "clusters"), c.namespace, c.name); err != nil {
		return err
	}
	return c.sendObject(c.service.Clusters().Approve(c.ctx, cluster, ask.Hash))
}

func retry(c *call, cluster *v1.Cluster) error {
	return c.sendObject(c.service.Clusters().Retry(c.ctx, cluster))
}

func listSnapshots(c *call, cluster *v1.Cluster) error {
	all, err := c.service.Snapshots().List(c.ctx, cluster)
	if err != nil {
		return err
	}
	for i := range all {
		all[i].ManagedFields = nil
		all[i].SetGroupVersionKind(v1.GroupVersion.WithKind("EtcdSnapshot"))
	}
	return send(c, page[v1.EtcdSnapshot]{Items: append([]v1.EtcdSnapshot{}, all...)})
}

func createSnapshot(c *call, cluster *v1.Cluster) error {
	ask, err := receive[wire.SnapshotRequest](c)
	if err != nil {
		return err
	}
	taken, err := c.service.Snapshots().Take(c.ctx, cluster, ask.Name)
	if err != nil {
		return err
	}
	c.detail = taken.Name
	taken.ManagedFields = nil
	taken.SetGroupVersionKind(v1.GroupVersion.WithKind("EtcdSnapshot"))
	return send(c, taken)
}

// snapshot reads the one that the path names.
func (c *call) snapshot(cluster *v1.Cluster) (*v1.EtcdSnapshot, error) {
	c.detail = c.r.PathValue("snapshot")
	found, err := c.service.Snapshots().Get(c.ctx, cluster, c.detail)
	if err != nil {
		return nil, err
	}
	return found, c.sameObject("snapshot", found)
}

func deleteSnapshot(c *call, cluster *v1.Cluster) error {
	found, err := c.snapshot(cluster)
	if err != nil {
		return err
	}
	return c.sendObject(c.service.Snapshots().Delete(c.ctx, found))
}

func restoreSnapshot(c *call, cluster *v1.Cluster) error {
	found, err := c.snapshot(cluster)
	if err != nil {
		return err
	}
	restore := v1.OperationSpec{ClusterName: cluster.Name, Type: v1.OperationRestore, Snapshot: found.SnapshotName()}
	o, err := c.service.Operations().Request(c.ctx, c.namespace, restore)
	if err != nil {
		return err
	}
	o.ManagedFields = nil
	o.SetGroupVersionKind(v1.GroupVersion.WithKind("Operation"))
	return send(c, o)
}
