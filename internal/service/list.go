package service

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// chunk is how many objects are read from the management cluster at a time.
const chunk = 500

// Lister lists and watches the resources that the caller may see.
type Lister struct {
	access Access
	// namespace is the one to look in if the namespaces cannot be listed.
	namespace string
	seen      *Seen
}

// Seen caches the caller's namespaces, which saves an access review for each namespace on each request.
type Seen struct {
	mu         sync.Mutex
	namespaces map[string][]string
}

// Namespaces lists those in which the caller may list a kind.
func (l Lister) Namespaces(ctx context.Context, kind string) ([]string, error) {
	seen := cmp.Or(l.seen, &Seen{})
	seen.mu.Lock()
	defer seen.mu.Unlock()
	if names, known := seen.namespaces[kind]; known {
		return names, nil
	}
	names, err := l.reviewNamespaces(ctx, kind)
	if err != nil {
		return nil, err
	}
	if seen.namespaces == nil {
		seen.namespaces = map[string][]string{}
	}
	seen.namespaces[kind] = names
	return names, nil
}

func (l Lister) reviewNamespaces(ctx context.Context, kind string) ([]string, error) {
	names := []string{cmp.Or(l.namespace, metav1.NamespaceDefault)}
	if list, err := cmp.Or(l.access.server, l.access.caller).Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{ResourceVersion: "0"}); err == nil {
		names = make([]string, len(list.Items))
		for i, namespace := range list.Items {
			names[i] = namespace.Name
		}
		slices.Sort(names)
	} else if !apierrors.IsForbidden(err) {
		return nil, err
	}
	if everywhere, err := l.access.May(ctx, listing(kind), "", ""); everywhere || err != nil {
		return names, err
	}
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(16)
	for i, name := range names {
		asking.Go(func() error {
			allowed, err := l.access.May(ctx, listing(kind), name, "")
			if !allowed {
				names[i] = ""
			}
			return err
		})
	}
	err := asking.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), err
}

func listing(kind string) Right {
	kinds, _ := manifest.Kinds()
	return On("list", kinds[kind].Resource.Resource)
}

// Query selects objects of one kind. What is empty selects all.
type Query struct {
	Kind, Namespace, LabelSelector string
	// Cluster is a Cluster's name, and selects it and what belongs to it.
	Cluster string
	// Search is words, each of which is found in the namespace, the name, a label, the phase, the version or the driver.
	Search                 string
	Phase, Version, Driver string
	// Condition is the type of a condition that must be True.
	Condition string
}

func text(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

func (q Query) matches(object *unstructured.Unstructured) bool {
	phase := text(object, "status", "phase")
	version := text(object, "status", "version")
	driver := cmp.Or(text(object, "spec", "engine", "driver"), text(object, "spec", "driver"))
	cluster := cmp.Or(clusterName(object), text(object, "spec", "clusterName"), object.GetLabels()[v1.LabelCluster])
	for _, pair := range [][2]string{{q.Phase, phase}, {q.Version, version}, {q.Driver, driver}, {q.Cluster, cluster}} {
		if pair[0] != "" && !strings.EqualFold(pair[0], pair[1]) {
			return false
		}
	}
	if q.Condition != "" && !holds(object, q.Condition) {
		return false
	}
	if q.Search == "" {
		return true
	}
	all := strings.ToLower(strings.Join([]string{key(object), labels.Set(object.GetLabels()).String(), phase, version, driver}, " "))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(q.Search)), func(word string) bool { return !strings.Contains(all, word) })
}

func holds(object *unstructured.Unstructured, conditionType string) bool {
	all, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	for _, item := range all {
		if condition, _ := item.(jsonMap); condition["type"] == conditionType {
			return condition["status"] == string(metav1.ConditionTrue)
		}
	}
	return false
}

// key sorts objects as the API server lists them.
func key(object *unstructured.Unstructured) string {
	return object.GetNamespace() + "/" + object.GetName()
}

// scopes returns the namespaces to list for a query. The empty one stands for all.
func (l Lister) scopes(ctx context.Context, q Query) ([]string, error) {
	if _, err := labels.Parse(q.LabelSelector); err != nil {
		return nil, Invalid("labelSelector", err.Error())
	}
	if kinds, _ := manifest.Kinds(); q.Namespace != "" || !kinds[q.Kind].Namespaced {
		return []string{q.Namespace}, nil
	}
	if everywhere, err := l.access.May(ctx, listing(q.Kind), "", ""); everywhere || err != nil {
		return []string{""}, err
	}
	return l.Namespaces(ctx, q.Kind)
}

// bookmark is a place in a list: a chunk of one scope, and the last object of it that was given out.
type bookmark struct {
	Version int    `json:"v"`
	Scope   string `json:"s,omitempty"`
	Chunk   string `json:"c,omitempty"`
	After   string `json:"a,omitempty"`
}

// List returns up to limit objects that the caller may see, starting at a continue token. It also returns the token of the next page, if any.
func (l Lister) List(ctx context.Context, q Query, limit int, from string) (page []*unstructured.Unstructured, next string, err error) {
	at := bookmark{Version: 1}
	if raw, err := base64.RawURLEncoding.DecodeString(from); from != "" && (err != nil || json.Unmarshal(raw, &at) != nil || at.Version != 1) {
		return nil, "", Invalid("continue", "is not what a list has returned")
	}
	scopes, err := l.scopes(ctx, q)
	if err != nil {
		return nil, "", err
	}
	for _, scope := range scopes {
		if scope < at.Scope {
			continue
		}
		if scope > at.Scope {
			at = bookmark{Version: 1, Scope: scope}
		}
		for more := true; more; {
			list, err := Resource(l.access.caller, q.Kind, scope).List(ctx, metav1.ListOptions{LabelSelector: q.LabelSelector, Limit: chunk, Continue: at.Chunk})
			if err != nil {
				return nil, "", err
			}
			for i := range list.Items {
				object := &list.Items[i]
				if key(object) <= at.After || !q.matches(object) {
					continue
				}
				if len(page) == limit {
					raw, _ := json.Marshal(at)
					return page, base64.RawURLEncoding.EncodeToString(raw), nil
				}
				page, at.After = append(page, object), key(object)
			}
			at.Chunk, more = list.GetContinue(), list.GetContinue() != ""
		}
	}
	return page, "", nil
}
