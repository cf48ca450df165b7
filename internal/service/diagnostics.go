package service

import (
	"cmp"
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/node/agent"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/redact"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Diagnostics explains what a cluster is doing, and what has happened to it.
type Diagnostics struct {
	access Access
	agents func(context.Context) why.Agents
}

// KnownSecrets returns the values of the Secrets that a cluster may use. With an error, the set masks only what looks like a credential.
func KnownSecrets(ctx context.Context, c *client.Client, namespace, cluster string) (*redact.Set, error) {
	known := &redact.Set{}
	list, err := c.Kube.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type!=" + string(v1.SecretTypeState)})
	if err != nil {
		return known, err
	}
	for _, secret := range list.Items {
		if owner := secret.Labels[v1.LabelCluster]; strings.HasPrefix(string(secret.Type), v1.GroupVersion.Group+"/") && (owner == "" || owner == cluster) {
			if secret.Type != v1.SecretTypeConfig {
				known.AddData(secret.Data)
				continue
			}
			for _, content := range secret.Data {
				known.AddFile(string(content))
			}
		}
	}
	return known, nil
}

// inspect returns the client to use for a permission, and the secrets to mask in the results.
func (d Diagnostics) inspect(ctx context.Context, right Right, cluster *v1.Cluster) (*client.Client, *redact.Set, error) {
	from, err := d.access.clientFor(ctx, right, cluster.Namespace, cluster.Name)
	if err != nil {
		return nil, nil, err
	}
	secrets, err := KnownSecrets(ctx, from, cluster.Namespace, cluster.Name)
	if d.access.server == nil {
		// Callers see no more than they could read themselves.
		err = nil
	}
	return from, secrets, err
}

// Why follows a cluster to the root of its trouble.
func (d Diagnostics) Why(ctx context.Context, cluster *v1.Cluster) (why.Report, error) {
	from, secrets, err := d.inspect(ctx, RightWhy, cluster)
	if err != nil {
		return why.Report{}, err
	}
	parts, err := why.Read(ctx, from, cluster)
	if err != nil {
		return why.Report{}, err
	}
	return why.Explain(ctx, parts, d.agents(ctx), secrets), nil
}

// Process is one of the processes on a machine.
type Process struct {
	Name    string `json:"name"`
	Healthy bool   `json:"healthy"`
	Crashes int    `json:"crashes"`
	Message string `json:"message,omitempty"`
}

// Processes lists what an agent runs, after the agent itself.
func Processes(status agentapi.Status) []Process {
	all := []Process{{Name: agent.LogName, Healthy: true, Message: cmp.Or(status.Error, status.WaitingFor)}}
	for _, p := range status.Processes {
		all = append(all, Process{p.Name, p.Healthy, p.Crashes, cmp.Or(p.Problem, p.WaitingFor)})
	}
	return all
}

// Logs is a machine's processes, and the end of the log of one of them.
type Logs struct {
	Processes []Process `json:"processes"`
	Log       string    `json:"log"`
}

// Logs reads the last lines of a process, if one is named, with secrets masked.
func (d Diagnostics) Logs(ctx context.Context, cluster *v1.Cluster, machine, process string, lines int) (logs Logs, err error) {
	from, secrets, err := d.inspect(ctx, RightLogs, cluster)
	if err != nil {
		return logs, err
	}
	m, err := from.Machines(cluster.Namespace).Get(ctx, machine, metav1.GetOptions{})
	if err != nil || m.Spec.ClusterName != cluster.Name {
		return logs, cmp.Or(err, Refuse(ErrNotFound, "cluster %s has no machine %q", cluster.Name, machine))
	}
	unreachable := func(err error) error { return Refuse(ErrUnreachable, "machine %s: %w", machine, secrets.Error(err)) }
	node, err := d.agents(ctx)(m)
	if err != nil {
		return logs, unreachable(err)
	}
	status, err := node.Status(ctx)
	if err != nil {
		return logs, unreachable(err)
	}
	logs.Processes = Processes(status)
	for i, p := range logs.Processes {
		logs.Processes[i].Message = secrets.Text(p.Message)
	}
	if process == "" {
		return logs, nil
	}
	if !slices.ContainsFunc(logs.Processes, func(p Process) bool { return p.Name == process }) {
		return logs, Invalid("process", "machine "+machine+" runs no such process")
	}
	if logs.Log, err = node.Logs(ctx, process, lines); err != nil {
		return logs, unreachable(err)
	}
	logs.Log = secrets.Whole(logs.Log)
	return logs, nil
}
