package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// heartbeat keeps proxies from closing a stream in which nothing happens.
const heartbeat = 20 * time.Second

// event is the data of one server-sent event.
type event struct {
	Type   string                     `json:"type"`
	Object *unstructured.Unstructured `json:"object,omitempty"`
}

func (c *call) queries() (all []service.Query, err error) {
	for _, name := range []string{"namespace", "cluster"} {
		if value := c.query(name); value != "" && len(content.IsDNS1123Label(value)) > 0 {
			return nil, service.Invalid(name, "is not a name that Kubernetes takes")
		}
	}
	known := append(slices.Clone(served), resource{kind: "EtcdSnapshot", plural: "etcdsnapshots"})
	for _, plural := range slices.Compact(slices.Sorted(strings.SplitSeq(cmp.Or(c.query("resources"), "clusters"), ","))) {
		i := slices.IndexFunc(known, func(r resource) bool { return r.plural == plural })
		if i < 0 {
			return nil, service.Invalid("resources", fmt.Sprintf("%.80q is not one that the API serves", plural))
		}
		all = append(all, service.Query{Kind: known[i].kind, Namespace: c.query("namespace"), Cluster: c.query("cluster"), LabelSelector: c.query("labelSelector")})
	}
	return all, nil
}

// summarize keeps only the fields that a long list shows. They include the first wait, and NeedsAttention or Maintenance while it is True.
func summarize(object *unstructured.Unstructured) {
	object.SetAnnotations(nil)
	object.SetFinalizers(nil)
	delete(object.Object, "spec")
	for _, path := range [][]string{{"caCert"}, {"members"}, {"addons"}, {"failure"}, {"plan", "actions"}} {
		unstructured.RemoveNestedField(object.Object, append([]string{"status"}, path...)...)
	}
	status, _ := object.Object["status"].(jsonObject)
	if waits, _ := status["waits"].(jsonList); len(waits) > 1 {
		status["waits"] = waits[:1]
	}
	all, _ := status["conditions"].(jsonList)
	delete(status, "conditions")
	for _, item := range all {
		condition, _ := item.(jsonObject)
		listed := condition["type"] == v1.ConditionNeedsAttention || condition["type"] == v1.ConditionMaintenance
		if listed && condition["status"] == string(metav1.ConditionTrue) {
			status["conditions"] = jsonList{condition}
		}
	}
}

// These are JSON values as the API machinery's unstructured objects hold them.
type (
	jsonObject = map[string]any
	jsonList   = []any
)

func watch(c *call) error {
	queries, err := c.queries()
	summary, flagErr := c.flag("summary")
	if err = cmp.Or(err, flagErr); err != nil {
		return err
	}
	done, err := c.api.limits.stream(c.user)
	if err != nil {
		return err
	}
	defer done()
	var pending bytes.Buffer
	add := func(kind string, object *unstructured.Unstructured) {
		if object != nil {
			if object.SetManagedFields(nil); summary {
				summarize(object)
			}
		}
		// What was decoded from JSON can be encoded again, and on one line.
		text, _ := json.Marshal(event{kind, object})
		fmt.Fprintf(&pending, "data: %s\n\n", text)
	}
	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	// Nothing is sent until everything is listed, so that an error can still set the HTTP status.
	updates, err := c.service.Lister().Watch(ctx, queries, func(object *unstructured.Unstructured) { add("put", object) }, stop)
	if err != nil {
		return err
	}
	add("synced", nil)
	c.w.Header().Set("Content-Type", "text/event-stream")
	c.w.Header().Set("X-Accel-Buffering", "no")
	beat, control := time.NewTicker(heartbeat), http.NewResponseController(c.w)
	defer beat.Stop()
	flush := func() bool {
		_ = control.SetWriteDeadline(time.Now().Add(requestTimeout))
		if c.ctx.Err() != nil {
			return false
		}
		_, err := c.w.Write(pending.Bytes())
		pending = bytes.Buffer{}
		return err == nil && control.Flush() == nil
	}
	for len(updates) > 0 && pending.Len() < 64<<10 || flush() {
		select {
		case update := <-updates:
			add(map[bool]string{true: "delete", false: "put"}[update.Gone], update.Object)
		case <-beat.C:
			pending.WriteString(":\n\n")
		case <-ctx.Done():
			return nil
		case <-c.api.closing:
			return nil
		}
	}
	return nil
}
