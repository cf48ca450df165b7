package lifecycle

import (
	"fmt"
	"hash/crc32"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"slipway.dev/slipway/internal/kube/client"
)

// Events records Kubernetes events. A broadcaster sends one event at a time and drops events when it falls behind,
// so there are several. All events of one object go through the same broadcaster, which keeps them in order.
type Events struct {
	broadcasters []record.EventBroadcaster
	recorders    []record.EventRecorder
}

func newEvents() *Events {
	e := &Events{}
	for range 8 {
		b := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{LRUCacheSize: 512}))
		e.broadcasters = append(e.broadcasters, b)
		e.recorders = append(e.recorders, b.NewRecorder(client.Scheme, corev1.EventSource{Component: "slipway"}))
	}
	return e
}

func (e *Events) start(c *client.Client) (stop func()) {
	for _, b := range e.broadcasters {
		b.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: c.Kube.CoreV1().Events("")})
	}
	return func() {
		for _, b := range e.broadcasters {
			b.Shutdown()
		}
	}
}

// Subject is the object that an event is about.
type Subject interface {
	metav1.Object
	runtime.Object
}

// Event records an event. kind is Normal or Warning.
func (e *Events) Event(subject Subject, kind, reason, message string) {
	e.recorders[crc32.ChecksumIEEE([]byte(subject.GetUID()))%uint32(len(e.recorders))].Event(subject, kind, reason, message)
}

// Eventf is like Event but formats the message.
func (e *Events) Eventf(subject Subject, kind, reason, format string, args ...any) {
	e.Event(subject, kind, reason, fmt.Sprintf(format, args...))
}
