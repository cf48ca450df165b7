// Package service is what people can do with clusters, for the command line, the REST API and the web UI alike.
// It asks nothing and prints nothing: a change is first a Proposal, which a front end shows and then commits.
package service

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// NoServer is what an object with no status waits for.
const NoServer = "waiting for the Slipway server to see it"

// Service acts for one caller. It has a part for each job, and gives each part only what that needs.
type Service struct {
	// Caller reads and writes with the caller's own permissions.
	Caller *client.Client
	// Server, if set, has the server's own permissions. It is used for what a Right covers, on behalf of callers who have that Right.
	Server *client.Client
	// Manager is the field manager to write as.
	Manager string
	// Namespace is the one to look in if the namespaces cannot be listed.
	Namespace string
	// Seen, if set, remembers the caller's namespaces for as long as it is kept.
	Seen *Seen
	// Agents reaches machines.
	Agents func(context.Context) why.Agents
}

// Access returns the part that checks the caller's permissions.
func (s *Service) Access() Access { return Access{caller: s.Caller, server: s.Server} }

// Resources returns the part that applies, creates and replaces resources.
func (s *Service) Resources() Resources { return Resources{s.proposer()} }

// Deletions returns the part that deletes resources.
func (s *Service) Deletions() Deletions { return Deletions{s.writer()} }

// Lister returns the part that lists and watches resources.
func (s *Service) Lister() Lister {
	return Lister{access: s.Access(), namespace: s.Namespace, seen: s.Seen}
}

// Clusters returns the part that reads, upgrades, approves and retries clusters.
func (s *Service) Clusters() Clusters { return Clusters{s.proposer()} }

// Groups returns the part that changes pools and control planes.
func (s *Service) Groups() Groups { return Groups{s.proposer()} }

// Operations returns the part that requests restores and rotations.
func (s *Service) Operations() Operations { return Operations{s.writer()} }

// Snapshots returns the part that manages etcd snapshots.
func (s *Service) Snapshots() Snapshots { return Snapshots{s.writer()} }

// Plugins returns the part that manages plugins.
func (s *Service) Plugins() Plugins { return Plugins{s.writer()} }

// Kubeconfigs returns the part that gives out kubeconfigs.
func (s *Service) Kubeconfigs() Kubeconfigs { return Kubeconfigs{access: s.Access()} }

// Diagnostics returns the part that explains clusters and reads logs.
func (s *Service) Diagnostics() Diagnostics { return Diagnostics{access: s.Access(), agents: s.Agents} }

func (s *Service) writer() writer { return writer{caller: s.Caller, manager: s.Manager} }

func (s *Service) proposer() proposer { return proposer{writer: s.writer(), access: s.Access()} }

// Resource returns the client of a kind that manifest.Kinds has.
func Resource(c *client.Client, kind, namespace string) dynamic.ResourceInterface {
	// The CRDs are embedded, and a test reads them.
	kinds, _ := manifest.Kinds()
	if !kinds[kind].Namespaced {
		namespace = ""
	}
	return c.Dynamic.Resource(kinds[kind].Resource).Namespace(namespace)
}

func resourceOf(c *client.Client, object *unstructured.Unstructured) dynamic.ResourceInterface {
	return Resource(c, object.GetKind(), object.GetNamespace())
}

// Installed turns the API server's bare "not found" into its cause.
func Installed(c *client.Client) error {
	_, err := c.Kube.Discovery().ServerResourcesForGroupVersion(v1.GroupVersion.String())
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s does not have Slipway's resources; run `slipway serve` against it", c.Config.Host)
	}
	return err
}
