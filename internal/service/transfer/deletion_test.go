package transfer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/handover"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/memcluster"
)

const (
	finalized  = "finalizers: [" + v1.Finalizer + "]"
	labelled   = "labels: {" + v1.LabelCluster + ": a}"
	identified = "metadata: {annotations: {" + v1.AnnotationID + ": id}}"
	credential = "type: " + string(v1.SecretTypeCredential)
)

type noProgress struct{}

func (noProgress) Run(_ string, run func() error) error { return run() }
func (noProgress) Detail(string)                        {}

// newSide returns an empty management cluster, as a side of the cluster a.
func newSide(t *testing.T) (*memcluster.Cluster, side) {
	c := memcluster.New(t)
	p, err := open(c.Client)
	c.Must(err)
	return c, side{p, memcluster.Namespace, "a", noProgress{}}
}

func requestAt(step handover.Step, peer string) *handover.Request {
	return &handover.Request{FormatVersion: handover.FormatVersion, Step: step, ID: "move", Peer: peer, Round: "first"}
}

// withRequest returns the fields of a Cluster that has a request, or none for nil.
func withRequest(request *handover.Request) string {
	if request == nil {
		return identified
	}
	return fmt.Sprintf("metadata: {annotations: {%s: id, %s: %q}}", v1.AnnotationID, handover.AnnotationRequest, handover.Text(*request))
}

// wantObjects checks the names of all objects in a side's namespace.
func wantObjects(t *testing.T, s side, want string) {
	t.Helper()
	all, err := s.read(t.Context(), s.namespace)
	var names []string
	for _, o := range all {
		names = append(names, o.GetName())
	}
	slices.Sort(names)
	if got := strings.Join(names, " "); got != want || err != nil {
		t.Errorf("the objects are %q, want %q: %v", got, want, err)
	}
}

// wantText checks an error's text. An empty text stands for no error.
func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Errorf("the error is %v, want %q", err, text)
	}
}

func TestAbortingARestoreDeletesOnlyACopyThatWasNotTaken(t *testing.T) {
	for _, test := range []struct {
		name    string
		request *handover.Request
		err     error
		left    string
	}{
		{"an incomplete copy", requestAt(handover.Copy, ""), nil, ""},
		{"a paused copy", requestAt(handover.Arrive, ""), nil, ""},
		{"a copy that is being taken", requestAt(handover.Take, ""), errOvertaken, "a m"},
		{"a managed cluster", nil, nil, "a m"},
		{"the copy of a move", requestAt(handover.Arrive, "source"), nil, "a m"},
		{"the source of a move", requestAt(handover.Leave, "target"), nil, "a m"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := newSide(t)
			backup := &Backup{Objects: []object{c.Create("Cluster", "a", withRequest(test.request))}}
			c.Create("Machine", "m", "metadata: {"+finalized+"}, spec: {clusterName: a}")
			err := Restorer{To: c.Client, Progress: noProgress{}}.Abort(t.Context(), backup)
			if !errors.Is(err, test.err) {
				t.Errorf("the error is %v, want %v", err, test.err)
			}
			wantObjects(t, s, test.left)
		})
	}
}

func TestDiscardKeepsSharedObjectsThatAnotherClusterMayUse(t *testing.T) {
	copiedBy := func(id string) string {
		return credential + ", metadata: {annotations: {" + annotationCopiedBy + ": " + id + "}}"
	}
	for alone, left := range map[bool]string{true: "earlier present", false: "b copied earlier present"} {
		c, s := newSide(t)
		c.Create("Cluster", "a", withRequest(requestAt(handover.Arrive, "source")))
		c.Create("Secret", "copied", copiedBy("move"))
		c.Create("Secret", "earlier", copiedBy("another"))
		c.Create("Secret", "present", credential)
		if !alone {
			c.Create("Cluster", "b", "")
		}
		c.Must(s.discard(t.Context(), func(*handover.Request) bool { return true }))
		wantObjects(t, s, left)
	}
}

func TestForgetDeletesOnlyWhatExistsForTheCluster(t *testing.T) {
	c, s := newSide(t)
	c.Create("Cluster", "a", "metadata: {"+finalized+"}")
	c.Create("Secret", "state", credential+", metadata: {"+labelled+", "+finalized+"}")
	c.Create("Secret", "users-own", credential+", metadata: {"+labelled+"}")
	c.Create("Host", "claimed", "metadata: {labels: {"+v1.LabelCluster+": a, "+prefix+"machine: m}}")
	c.Create("Host", "free", "metadata: {"+labelled+"}")
	c.Create("Machine", "m", "metadata: {"+finalized+"}, spec: {clusterName: a, credentialSecret: users-own}")
	c.Create("Machine", "held", "metadata: {finalizers: ["+v1.Finalizer+", example.com/hold]}, spec: {clusterName: a}")
	c.Create("Machine", "of-b", "spec: {clusterName: b}")
	h, _, err := s.holding(t.Context(), s.namespace, s.name)
	c.Must(err)
	c.Must(s.forget(t.Context(), h))
	wantObjects(t, s, "free held of-b users-own")
	held := c.Get("Machine", "held")
	if !slices.Equal(held.GetFinalizers(), []string{"example.com/hold"}) || held.GetAnnotations()[v1.AnnotationPaused] != "true" {
		t.Errorf("the Machine with a foreign finalizer has %v and %v", held.GetFinalizers(), held.GetAnnotations())
	}
}

func TestForgetStopsAtAnObjectThatHasBeenReplaced(t *testing.T) {
	for _, kind := range []string{"Machine", "EtcdSnapshot"} {
		c, s := newSide(t)
		h := holding{cluster: c.Create("Cluster", "a", ""), own: []object{c.Create(kind, "x", "")}}
		c.Delete(kind, "x")
		c.Create(kind, "x", "")
		wantText(t, s.forget(t.Context(), h), "delete "+kind)
		c.WantWrites("")
	}
}

func TestOnlyTheNoteOfAMoveIsDropped(t *testing.T) {
	cluster := drivers.Ref{Namespace: memcluster.Namespace, Name: "a", ID: "id"}
	name := policy.OrphanSecretName(cluster)
	for secretType, left := range map[corev1.SecretType]string{secretTypeMoved: "", v1.SecretTypeState: name} {
		c, s := newSide(t)
		c.Create("Secret", name, "type: "+string(secretType))
		c.Must(s.dropNote(t.Context(), cluster))
		wantObjects(t, s, left)
	}
}

func TestNothingIsCopiedIntoSomeoneElsesCluster(t *testing.T) {
	c, s := newSide(t)
	c.Create("Cluster", "a", "")
	h := holding{cluster: c.Object("Cluster", "a", ""), own: []object{c.Object("Machine", "m", "spec: {clusterName: a}")}}
	wantText(t, s.arrive(t.Context(), h, requestAt(handover.Copy, ""), func(object) {}), errOvertaken.Error())
	c.WantWrites("")
}

func TestAClusterIsReleasedOnlyIfItsCopyIsComplete(t *testing.T) {
	const machine = "spec: {clusterName: a, driver: ssh, credentialSecret: key}"
	type change func(source, target *memcluster.Cluster)
	for _, test := range []struct {
		name      string
		meanwhile change
		refusal   string
	}{
		{"unchanged", func(_, _ *memcluster.Cluster) {}, ""},
		{"a missing Machine", func(_, target *memcluster.Cluster) { target.Delete("Machine", "m") }, "the target lacks Machine"},
		{"a further Machine", func(_, target *memcluster.Cluster) { target.Create("Machine", "n", machine) }, "and its copy 2"},
		{"an edited Machine", func(source, _ *memcluster.Cluster) { source.Patch("Machine", "m", "spec: {zone: b}") }, "not the same"},
		{"an edited Secret", func(_, target *memcluster.Cluster) { target.Patch("Secret", "key", "data: {more: YQ==}") }, "not the same"},
		{"an edited Cluster", func(source, target *memcluster.Cluster) {
			source.Patch("Cluster", "a", "spec: {paused: true}")
			target.Patch("Cluster", "a", "spec: {paused: true}")
		}, "edited or deleted during the move"},
		{"a new Operation", func(source, _ *memcluster.Cluster) { source.Create("Operation", "o", "spec: {clusterName: a}") }, "not finished"},
		{"a Machine that is being deleted", func(source, _ *memcluster.Cluster) { source.Delete("Machine", "m") }, "is being deleted"},
		{"a discarded copy", func(_, target *memcluster.Cluster) { target.Delete("Cluster", "a") }, errOvertaken.Error()},
		{"an abort", func(source, _ *memcluster.Cluster) {
			recalled := requestAt(handover.Recall, "target")
			recalled.Round = "second"
			source.Patch("Cluster", "a", withRequest(recalled))
		}, errOvertaken.Error()},
	} {
		t.Run(test.name, func(t *testing.T) {
			source, from := newSide(t)
			target, to := newSide(t)
			m := &move{Mover: Mover{Drivers: drivers.NewRegistry()}, from: from, to: to, request: requestAt(handover.Leave, "target")}
			source.Create("Cluster", "a", withRequest(m.request))
			source.Create("Machine", "m", "metadata: {"+finalized+"}, "+machine)
			source.Create("Secret", "key", credential)
			target.Create("Cluster", "a", identified)
			target.Create("Machine", "m", machine)
			target.Create("Secret", "key", credential)
			h, _, err := from.holding(t.Context(), from.namespace, from.name)
			source.Must(err)
			test.meanwhile(source, target)
			wantText(t, m.commit(t.Context(), h), test.refusal)
			_, stored, err := from.look(t.Context())
			source.Must(err)
			if released := stored.Step == handover.Left; released != (test.refusal == "") {
				t.Errorf("the source is at the step %s", stored.Step)
			}
		})
	}
}

// identifySide gives a management cluster its ID. Those of two differ if they have had different numbers of writes.
func identifySide(t *testing.T, c *memcluster.Cluster) string {
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}
	created, err := c.Client.Kube.CoreV1().Namespaces().Create(t.Context(), system, metav1.CreateOptions{})
	c.Must(err)
	return string(created.UID)
}

func TestAbortingAMoveNeverDeletesTheOnlyManagedCluster(t *testing.T) {
	const gone, managed handover.Step = "gone", "managed"
	for _, test := range []struct {
		name           string
		source, target handover.Step
		refusal, left  string
	}{
		{"a leftover copy", managed, handover.Arrive, "", ""},
		{"another cluster of that name", managed, managed, "", "a"},
		{"a copy that is being taken", managed, handover.Take, errOvertaken.Error(), "a"},
		{"a cluster that has been released", handover.Left, handover.Arrive, "has been released", "a"},
		{"a cluster that has moved", gone, managed, "there is no cluster a", "a"},
		{"a move in the other direction", handover.Arrive, handover.Leave, "is in another move", "a"},
	} {
		t.Run(test.name, func(t *testing.T) {
			source, _ := newSide(t)
			target, to := newSide(t)
			target.Create("Setting", "x", "")
			sourceID, targetID := identifySide(t, source), identifySide(t, target)
			create := func(c *memcluster.Cluster, step handover.Step, peer string) {
				if step == managed {
					c.Create("Cluster", "a", identified)
				} else if step != gone {
					c.Create("Cluster", "a", withRequest(requestAt(step, peer)))
				}
			}
			create(source, test.source, targetID)
			create(target, test.target, sourceID)
			mover := Mover{From: source.Client, To: target.Client, Progress: noProgress{}}
			wantText(t, mover.Abort(t.Context(), memcluster.Namespace, "a"), test.refusal)
			wantObjects(t, to, test.left)
			source.WantWrites("POST namespaces")
		})
	}
}

func TestARestoreRefusesToOverwriteAClustersOwnObjects(t *testing.T) {
	const machine = "spec: {clusterName: a}"
	for _, test := range []struct {
		name, cluster, refusal string
	}{
		{"a Machine with no Cluster", "", "the target has a Machine test/m already"},
		{"the copy of an earlier restore", withRequest(requestAt(handover.Arrive, "")), ""},
		{"another cluster", "spec: {}", "has another Cluster"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := newSide(t)
			present := []object{c.Create("Machine", "m", machine)}
			if test.cluster != "" {
				c.Create("Cluster", "a", test.cluster)
			}
			backup := &Backup{Objects: []object{c.Object("Cluster", "a", identified), c.Object("Machine", "m", machine)}}
			_, err := Restorer{}.sort(t.Context(), s.plane, backup, present, &Outcome{})
			wantText(t, err, test.refusal)
		})
	}
}

func TestARestoredClusterStaysPausedIfItWasLeaving(t *testing.T) {
	const deleting = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}"
	for _, test := range []struct{ name, cluster, machine, want string }{
		{"a managed cluster", "", "", ""},
		{"an unfinished restore", withRequest(requestAt(handover.Arrive, "")), "", ""},
		{"a move", withRequest(requestAt(handover.Leave, "target")), "", "it was being moved"},
		{"a deletion, whose Machines are not deleted again", deleting, deleting, "it was being deleted"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := newSide(t)
			h := holding{cluster: c.Object("Cluster", "a", test.cluster), own: []object{c.Object("Machine", "m", test.machine)}}
			reasons, err := restore{side: s, holding: h}.reasonsToPause(t.Context())
			c.Must(err)
			if got, _, _ := strings.Cut(strings.Join(reasons, ""), " when"); got != test.want || len(reasons) > 1 {
				t.Errorf("the reasons are %q, want %q", reasons, test.want)
			}
		})
	}
}
