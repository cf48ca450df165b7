package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/preview"
)

// resource is a kind, and what can be done with it other than reading.
type resource struct {
	kind, plural            string
	global                  bool
	create, replace, remove bool
}

// page is a list of resources.
type page[T any] struct {
	Items    []T    `json:"items"`
	Continue string `json:"continue,omitempty"`
}

func (r resource) routes() []route {
	one, list := shape{name: r.kind}, shape{name: r.kind + "List"}
	filters := []string{"limit", "continue", "labelSelector", "search", "phase", "version", "driver", "cluster", "condition"}
	path := "/v1/" + r.plural
	all := []route{
		{
			method: http.MethodGet, path: path, id: "listAll" + r.kind + "s", summary: "All " + r.kind + "s that the caller may see", handle: r.list,
			query: filters, out: list,
		},
	}
	if !r.global {
		path = inNamespace + "/" + r.plural
		all = append(all, route{
			method: http.MethodGet, path: path, id: "list" + r.kind + "s", summary: "A namespace's " + r.kind + "s", handle: r.list, query: filters,
			out: list,
		})
	}
	all = append(all, route{method: http.MethodGet, path: path + "/{name}", id: "get" + r.kind, summary: "One " + r.kind, handle: r.get, out: one})
	if r.create {
		all = append(all, route{
			method: http.MethodPost, path: path, id: "create" + r.kind, summary: "Create a " + r.kind, handle: r.post,
			query: planned, in: one, yaml: true, out: one, status: http.StatusCreated, audited: true,
		})
	}
	if r.replace {
		all = append(all, route{
			method: http.MethodPut, path: path + "/{name}", id: "update" + r.kind,
			summary: "Replace the spec, labels and annotations of a " + r.kind + "; takes If-Match or metadata.resourceVersion",
			handle:  r.put, query: planned, in: one, yaml: true, out: one, audited: true,
		})
	}
	if r.remove {
		query := []string{"uid", "generation"}
		if r.kind == "Cluster" || r.kind == "Machine" {
			query = append(query, "abandon", "discardData")
		}
		all = append(all, route{
			method: http.MethodDelete, path: path + "/{name}", id: "delete" + r.kind, summary: "Start the deletion of a " + r.kind, handle: r.delete,
			query: query, out: one, status: http.StatusAccepted, audited: true,
		})
	}
	return all
}

func (r resource) list(c *call) error {
	limit, err := c.number("limit", 100, 1000)
	if err != nil {
		return err
	}
	items, next, err := c.service.Lister().List(c.ctx, service.Query{
		Kind: r.kind, Namespace: c.namespace, LabelSelector: c.query("labelSelector"), Cluster: c.query("cluster"),
		Search: c.query("search"), Phase: c.query("phase"), Version: c.query("version"), Driver: c.query("driver"), Condition: c.query("condition"),
	}, limit, c.query("continue"))
	if err != nil {
		return err
	}
	for _, item := range items {
		item.SetManagedFields(nil)
	}
	return send(c, page[*unstructured.Unstructured]{append([]*unstructured.Unstructured{}, items...), next})
}

func (c *call) sendObject(object *unstructured.Unstructured, err error) error {
	if err != nil {
		return err
	}
	object.SetManagedFields(nil)
	c.w.Header().Set("ETag", strconv.Quote(service.Tag(object)))
	return send(c, object)
}

func (r resource) get(c *call) error {
	return c.sendObject(service.Resource(c.service.Caller, r.kind, c.namespace).Get(c.ctx, c.name, metav1.GetOptions{}))
}

func (r resource) post(c *call) error {
	if err := c.service.Access().Require(c.ctx, service.On("create", r.plural), c.namespace, ""); err != nil {
		return err
	}
	d, err := c.document(r.kind)
	if err != nil {
		return err
	}
	return c.conclude(c.service.Resources().Create(c.ctx, d))
}

func (r resource) put(c *call) error {
	if err := c.service.Access().Require(c.ctx, service.On("update", r.plural), c.namespace, c.name); err != nil {
		return err
	}
	d, err := c.document(r.kind)
	if err != nil {
		return err
	}
	// A proxy that compresses makes a tag weak.
	tag := strings.Trim(strings.TrimPrefix(c.r.Header.Get("If-Match"), "W/"), `"`)
	if tag == "" && d.ResourceVersion == "" {
		return refuse(wire.PreconditionRequired,
			"say what you have read: send its ETag as If-Match, or its metadata.resourceVersion; `If-Match: *` overwrites whatever is there")
	}
	return c.conclude(c.service.Resources().Replace(c.ctx, d, func(stored *unstructured.Unstructured) bool {
		return tag == "*" || tag == service.Tag(stored) || tag == "" && d.ResourceVersion == stored.GetResourceVersion()
	}))
}

func (r resource) delete(c *call) error {
	abandon, abandonErr := c.flag("abandon")
	discard, discardErr := c.flag("discardData")
	if err := errors.Join(abandonErr, discardErr); err != nil {
		return err
	}
	if err := c.service.Access().Require(c.ctx, service.On("delete", r.plural), c.namespace, c.name); err != nil {
		return err
	}
	object, err := c.service.Deletions().Deletable(c.ctx, r.kind, c.namespace, c.name)
	if err != nil {
		return err
	}
	if err := c.sameObject(r.kind, object); err != nil {
		return err
	}
	if abandon {
		c.detail = "abandon"
	}
	if discard {
		c.detail = strings.TrimSpace(c.detail + " discardData")
	}
	return c.sendObject(object, c.service.Deletions().Delete(c.ctx, object, service.DeleteOptions{Abandon: abandon, DiscardData: discard}))
}

func (c *call) plan(work func(context.Context) (service.Plan, error)) (service.Plan, error) {
	done, err := c.planTurn()
	if err != nil {
		return service.Plan{}, err
	}
	defer done()
	return work(c.ctx)
}

// conclude answers a dry run with the plan, and else makes the change. Either way, a spec that the plan refuses is refused.
func (c *call) conclude(p *service.Proposal, err error) error {
	if err != nil {
		return err
	}
	if c.dryRun {
		p.IncludeCharts()
		plan, err := c.plan(p.Review)
		if err == nil {
			err = c.confirmed(plan)
		}
		if err != nil {
			return err
		}
		return send(c, plan)
	}
	if edit := p.Edits[0]; c.detail == "" && edit.Before != nil {
		var paths []string
		for _, field := range preview.Diff(edit.Before, edit.After) {
			paths = append(paths, field.Path)
		}
		c.detail = strings.Join(paths, " ")
	}
	var result service.Result
	plan, err := c.plan(func(ctx context.Context) (_ service.Plan, err error) {
		result, err = p.Commit(ctx, c.confirmed)
		return result.Plan, err
	})
	if err != nil {
		return err
	}
	for _, t := range plan.Takeovers {
		c.w.Header().Add("Warning", fmt.Sprintf("299 - %+.1000q", t.String()))
	}
	return c.sendObject(result.Stored[0], nil)
}

// confirmed refuses a plan that is not the one which the request names, if it names one.
func (c *call) confirmed(plan service.Plan) error {
	if !c.r.URL.Query().Has("plan") {
		return nil
	}
	return plan.Matches(c.query("plan"))
}

// sameObject refuses an object that is not the one, or not at the generation, that the request names.
func (c *call) sameObject(kind string, object metav1.Object) error {
	if uid := c.query("uid"); uid != "" && uid != string(object.GetUID()) {
		return refuse(wire.Conflict, "another %s has the name %s by now", kind, object.GetName())
	}
	if !c.r.URL.Query().Has("generation") {
		return nil
	}
	generation, err := strconv.ParseInt(c.query("generation"), 10, 64)
	if err != nil {
		return service.Invalid("generation", "must be the number in metadata.generation")
	}
	if generation != object.GetGeneration() {
		return refuse(wire.Conflict, "the spec of %s %s has been changed since you read it; read it again", kind, object.GetName())
	}
	return nil
}
