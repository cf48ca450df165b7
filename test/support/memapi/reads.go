package memapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// selector selects the objects of a list or a watch.
type selector struct {
	scope  key
	labels labels.Selector
	fields fields.Selector
}

func parseSelector(r request) (selector, error) {
	byLabel, labelErr := labels.Parse(r.URL.Query().Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	return selector{r.key, byLabel, byField}, errors.Join(labelErr, fieldErr)
}

func (s selector) matches(k key, o *object) bool {
	if o == nil || k.resource != s.scope.resource || s.scope.namespace != "" && k.namespace != s.scope.namespace {
		return false
	}
	secretType, _, _ := unstructured.NestedString(o.Object, "type")
	return s.fields.Matches(fields.Set{"metadata.name": k.name, "type": secretType}) && s.labels.Matches(labels.Set(o.GetLabels()))
}

// find returns the selected objects as JSON, sorted by namespace and name.
func (s *Server) find(wanted selector) (texts [][]byte) {
	var keys []key
	for k, o := range s.objects {
		if wanted.matches(k, o) {
			keys = append(keys, k)
		}
	}
	slices.SortFunc(keys, func(a, b key) int { return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name)) })
	for _, k := range keys {
		texts = append(texts, s.objects[k].text)
	}
	return texts
}

func (s *Server) list(r request) ([]byte, error) {
	wanted, err := parseSelector(r)
	if err != nil {
		return nil, err
	}
	items := bytes.Join(s.find(wanted), []byte(","))
	const list = `{"apiVersion":%q,"kind":"%sList","metadata":{"resourceVersion":"%d"},"items":[%s]}`
	return fmt.Appendf(nil, list, r.kind.GroupVersion(), r.kind.Kind, s.version, items), nil
}

// watch starts at the current version. No history is kept, so a client that is behind must list again.
func (s *Server) watch(r request) (io.ReadCloser, error) {
	wanted, err := parseSelector(r)
	if err != nil {
		return nil, err
	}
	query := r.URL.Query()
	initialEvents := query.Get("sendInitialEvents") == "true"
	if !initialEvents && query.Get("resourceVersion") != strconv.Itoa(s.version) {
		return nil, apierrors.NewResourceExpired("the resource version is too old")
	}
	ctx, stop := context.WithCancel(r.Context())
	w := &watcher{selector: wanted, ended: ctx.Done(), stop: stop, arrived: make(chan struct{}, 1)}
	if initialEvents {
		for _, text := range s.find(wanted) {
			w.send(watch.Added, text)
		}
		const bookmark = `{"apiVersion":%q,"kind":%q,"metadata":{"resourceVersion":"%d","annotations":{%q:"true"}}}`
		w.send(watch.Bookmark, fmt.Appendf(nil, bookmark, r.kind.GroupVersion(), r.kind.Kind, s.version, metav1.InitialEventsAnnotationKey))
	}
	s.watchers[w] = true
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	})
	return w, nil
}

// watcher is the body of a watch's response. Sending to it never blocks.
type watcher struct {
	selector
	ended   <-chan struct{}
	stop    context.CancelFunc
	arrived chan struct{}

	mu     sync.Mutex
	unread bytes.Buffer
}

func (w *watcher) notify(k key, before, after *object, removed bool) {
	was, is := w.matches(k, before), !removed && w.matches(k, after)
	switch {
	case was && is:
		w.send(watch.Modified, after.text)
	case was:
		w.send(watch.Deleted, after.text)
	case is:
		w.send(watch.Added, after.text)
	}
}

func (w *watcher) send(event watch.EventType, text []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fmt.Fprintf(&w.unread, `{"type":%q,"object":%s}`, event, text)
	select {
	case w.arrived <- struct{}{}:
	default:
	}
}

func (w *watcher) Read(into []byte) (int, error) {
	for {
		w.mu.Lock()
		n, _ := w.unread.Read(into)
		w.mu.Unlock()
		if n > 0 {
			return n, nil
		}
		select {
		case <-w.arrived:
		case <-w.ended:
			return 0, io.EOF
		}
	}
}

func (w *watcher) Close() error {
	w.stop()
	return nil
}
