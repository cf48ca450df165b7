package snapshots

import (
	"errors"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestAnEtcdSnapshotIsDeletedOnlyOnceItsSnapshotIsKnownToBeGone(t *testing.T) {
	listing := map[string]v1.EtcdSnapshotStatus{"s": {Phase: v1.OperationSucceeded}}
	for name, c := range map[string]struct {
		annotation string
		seen       *drivers.Observation
		engineErr  error
		kept       bool
	}{
		"not observed":         {annotationFound, nil, nil, true},
		"a place is silent":    {annotationFound, &drivers.Observation{}, nil, true},
		"listed":               {annotationFound, &drivers.Observation{AllSnapshots: true, Snapshots: listing}, nil, true},
		"no place has it":      {annotationFound, &drivers.Observation{AllSnapshots: true}, nil, false},
		"not taken yet":        {"other", &drivers.Observation{AllSnapshots: true}, errors.New("broken"), true},
		"deleted on request":   {v1.AnnotationDeleteSnapshot, nil, nil, false},
		"that deletion failed": {v1.AnnotationDeleteSnapshot, nil, errors.New("broken"), true},
	} {
		f := scopetest.New(t, "{}")
		f.Scope.State.Applied = &store.Spec{}
		f.Engine.Err = c.engineErr
		resource := &v1.EtcdSnapshot{ObjectMeta: scopetest.Meta("s"), Spec: v1.EtcdSnapshotSpec{ClusterName: "a"}}
		resource.Annotations[c.annotation] = "true"
		_, err := f.Scope.Runtime.EtcdSnapshots.Create(t.Context(), resource)
		f.Must(err)
		client := engine.Client{Scope: f.Scope, Engine: f.Engine}
		unfinished, _ := Serve(t.Context(), client)
		_, err = List(t.Context(), client, c.seen, unfinished)
		f.Must(err)
		if _, kept := f.Scope.Runtime.EtcdSnapshots.Get("test", "s"); kept != c.kept {
			t.Errorf("%s: kept is %v", name, kept)
		}
		if deleted := strings.Join(f.Engine.Calls, "") == "DeleteSnapshot"; deleted != (c.annotation == v1.AnnotationDeleteSnapshot) {
			t.Errorf("%s: calls %v", name, f.Engine.Calls)
		}
	}
}

func TestADeletionWaitsForTheLastSnapshotUnlessThatIsGivenUp(t *testing.T) {
	broken, waiting := errors.New("broken"), drivers.Wait(0, "etcd")
	for name, c := range map[string]struct {
		progress   drivers.Progress
		err        error
		role       v1.Role
		annotation string
		recorded   string
	}{
		"taken":           {role: v1.RoleEtcd, recorded: "a-final-"},
		"under way":       {progress: waiting, role: v1.RoleEtcd},
		"failing":         {err: broken, role: v1.RoleEtcd},
		"discarded":       {err: broken, role: v1.RoleEtcd, annotation: v1.AnnotationDiscardData, recorded: noFinalSnapshot},
		"no etcd is left": {progress: waiting, role: v1.RoleWorker, recorded: noFinalSnapshot},
	} {
		f := scopetest.New(t, "{}")
		s := f.Scope
		f.AddMachine(scopetest.Machine("m", c.role))
		f.Engine.Result.Progress, f.Engine.Err = c.progress, c.err
		s.Cluster.DeletionTimestamp = &metav1.Time{Time: scopetest.Now}
		s.Cluster.Annotations[c.annotation] = "true"
		s.State.Applied = &store.Spec{Config: drivers.Configuration{Driver: "native"}}
		s.State.Applied.Config.Snapshots.S3 = &v1.S3{CredentialSecret: "deleted"}
		out, err := TakeFinal(t.Context(), s)
		f.Must(err)
		got := s.State.FinalSnapshot
		if !strings.HasPrefix(got, c.recorded) || (got == "") != (c.recorded == "") || (len(out.Waits) > 0) != (c.recorded == "") {
			t.Errorf("%s: %q, %+v", name, got, out)
		}
	}
}

func TestKeysAreDeletedOnlyIfNothingCanNeedThem(t *testing.T) {
	secret, key := v1.SnapshotKeySecretName("a"), strings.Repeat("k", 64)
	for name, c := range map[string]struct {
		spec, owner   string
		hadBucket     bool
		shared        bool
		stays, copied bool
	}{
		"no bucket":             {spec: "{}", owner: "id"},
		"an earlier bucket":     {spec: "{}", owner: "id", hadBucket: true, stays: true, copied: true},
		"orphaned machines":     {spec: "deletionPolicy: Orphan", owner: "id", stays: true, copied: true},
		"the user's own":        {spec: "{}", stays: true},
		"another cluster's too": {spec: "{}", owner: "id", shared: true, stays: true},
	} {
		f := scopetest.New(t, c.spec)
		f.AddSecret(secret, v1.SecretTypeSnapshotKey, c.owner, map[string]string{v1.SnapshotKey: key})
		f.Scope.State.SnapshotKeys, f.Scope.State.HadBucket = []string{key}, c.hadBucket
		if c.shared {
			other := &v1.Cluster{ObjectMeta: scopetest.Meta("b"), Spec: v1.ClusterSpec{Snapshots: &v1.Snapshots{KeySecret: secret}}}
			_, err := f.Scope.Runtime.Clusters.Create(t.Context(), other)
			f.Must(err)
		}
		f.Must(KeepOrDeleteKeys(t.Context(), f.Scope))
		_, stays := f.Secrets("test")[secret]
		if copied := len(f.Secrets(KeptKeysNamespace)) == 1; stays != c.stays || copied != c.copied {
			t.Errorf("%s: it stays: %v, and is copied: %v", name, stays, copied)
		}
	}
}

func TestOnlyASpecThatIsAppliedInFullGoesIntoSnapshots(t *testing.T) {
	desired := &store.Spec{Hash: "b", Config: drivers.Configuration{Snapshots: drivers.SnapshotConfig{Key: "key"}}}
	for name, c := range map[string]struct {
		state          store.State
		held, recorded bool
	}{
		"the first": {store.State{}, false, true},
		"applied":   {store.State{Applied: desired}, false, true},
		"held":      {store.State{Applied: desired}, true, false},
		"under way": {store.State{Applied: &store.Spec{Hash: "a"}, Attempt: desired}, false, false},
	} {
		spec := effective.Spec{Declared: &v1.ClusterSpec{}, Desired: desired}
		if first, second := RecordSpec(&c.state, spec, c.held), RecordSpec(&c.state, spec, c.held); first != c.recorded || second {
			t.Errorf("%s: recorded %v, and again %v", name, first, second)
		}
	}
}
