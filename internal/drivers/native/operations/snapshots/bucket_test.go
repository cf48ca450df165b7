package snapshots

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
	fake "slipway.dev/slipway/test/support/nativefake"
	"slipway.dev/slipway/test/support/s3server"
)

// fileAgent serves snapshot files by name.
type fileAgent struct {
	agentapi.Agent
	files map[string][]byte
}

func (a fileAgent) ReadSnapshot(_ context.Context, name string, use func(io.Reader) error) error {
	return use(bytes.NewReader(a.files[name]))
}

// storeWithBucket returns a cluster with one machine, whose snapshots are real files that are sealed with a key.
func storeWithBucket(t *testing.T, s3 *s3server.Memory, key string, traits ...fake.Trait) Store {
	t.Helper()
	n := fake.Server("a", traits...)
	store, _ := storeOf(model.Nodes{n})
	config := &store.Cluster.Request.Config.Snapshots
	config.S3 = &v1.S3{Endpoint: s3.Endpoint, PlainHTTP: true, Region: "here", Bucket: s3server.Bucket}
	config.AccessKey, config.SecretKey = s3server.AccessKey, s3server.SecretKey
	config.Key = "current"
	store.Cluster.State.SnapshotKeys = []string{"former"}
	agent := fileAgent{n.Conn, map[string][]byte{}}
	n.Conn = agent
	for i, held := range n.Status.Snapshots {
		var file bytes.Buffer
		sealed, err := snapshot.Seal(key, SealedCluster{})
		err = errors.Join(err, snapshot.Write(&file, held.Manifest, sealed, strings.NewReader("plain database "+held.Name)))
		agent.files[held.Name] = file.Bytes()
		written, openErr := snapshot.Open(&file)
		if err := errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		n.Status.Snapshots[i].Manifest = written.Manifest
	}
	return store
}

func replicate(t *testing.T, store Store) {
	t.Helper()
	await.Nil(t, func() error {
		if progress := store.Replicate(t.Context()); !progress.Done() {
			return errors.New(progress.WaitingFor)
		}
		return nil
	})
}

func namesIn(s3 *s3server.Memory) string {
	var names []string
	for _, key := range slices.Sorted(maps.Keys(s3.Objects())) {
		names = append(names, strings.TrimSuffix(path.Base(key), snapshot.Suffix))
	}
	return strings.Join(names, " ")
}

func TestTheBucketGetsWhatItLacksAndKeepsWhatTheRetentionSays(t *testing.T) {
	const scheduled, manual = snapshot.Scheduled, snapshot.Manual
	for name, c := range map[string]struct {
		before, machine   fake.Trait
		restoring, denied bool
		want              string
	}{
		"the newest scheduled ones":   {before: holding(scheduled), machine: holding(scheduled, 1, 2, 3), want: "1 2"},
		"the oldest makes room":       {before: holding(scheduled, 2, 3), machine: holding(scheduled, 1, 2), want: "1 2"},
		"all manual ones":             {before: holding(manual, 3), machine: holding(manual, 1, 2), want: "1 2 3"},
		"retention spares manual":     {before: holding(manual, 3), machine: holding(scheduled, 1, 2), want: "1 2 3"},
		"nothing during a restore":    {before: holding(scheduled, 2, 3), machine: holding(scheduled, 1), restoring: true, want: "2 3"},
		"the bucket refuses requests": {before: holding(scheduled, 2, 3), machine: holding(scheduled, 1), denied: true, want: "2 3"},
	} {
		t.Run(name, func(t *testing.T) {
			s3 := s3server.Fake(t)
			replicate(t, storeWithBucket(t, s3, "current", c.before))
			store := storeWithBucket(t, s3, "current", c.machine)
			if c.restoring {
				store.Cluster.State.Restore = &model.Restore{}
			}
			s3.Deny(c.denied)
			replicate(t, store)
			if got := namesIn(s3); got != c.want {
				t.Errorf("the bucket has %q", got)
			}
			var seen drivers.Observation
			store.Observe(t.Context(), &seen)
			if strings.Contains(seen.Warning, "AccessDenied") != c.denied || seen.AllSnapshots == c.denied || seen.SnapshotCopiesDue {
				t.Errorf("observed %+v", seen)
			}
		})
	}
}

func TestAnUploadIsEncryptedWithTheKeyThatSealedIt(t *testing.T) {
	for sealedWith, opensWith := range map[string]string{"current": "current", "former": "former", "unknown": "current"} {
		s3 := s3server.Fake(t)
		replicate(t, storeWithBucket(t, s3, sealedWith, holding(snapshot.Manual, 1)))
		object := s3.Objects()["a/"+fake.ClusterID+"/1"+snapshot.Suffix]
		if _, err := snapshot.Verify(bytes.NewReader(object), opensWith); err != nil || bytes.Contains(object, []byte("plain database")) {
			t.Errorf("sealed with the %s key, it is not encrypted with the %s one: %v", sealedWith, opensWith, err)
		}
	}
}

func TestAScheduledSnapshotIsLeftToItsAgentOnlyWhileThatMayUploadIt(t *testing.T) {
	for name, c := range map[string]struct {
		age           time.Duration
		trait         fake.Trait
		serverUploads bool
	}{
		"it is new":                {trait: func(*model.Node) {}},
		"it is overdue":            {age: agentUploadTime, trait: func(*model.Node) {}, serverUploads: true},
		"the agent has failed":     {trait: func(n *model.Node) { n.Status.SnapshotProblem = "denied" }, serverUploads: true},
		"the agent cannot encrypt": {trait: func(n *model.Node) { n.Status.EncryptsSnapshots = false }, serverUploads: true},
		"its taker is gone":        {trait: func(n *model.Node) { n.Status.Snapshots[0].Machine = "gone" }, serverUploads: true},
	} {
		takenHere := func(n *model.Node) { n.Status.Snapshots[0].Machine = n.Name }
		store, _ := storeOf(model.Nodes{fake.Server("a", holding(snapshot.Scheduled, 0), takenHere, c.trait)})
		if missing := store.replicas().missingInBucket(bucketTarget{}, fake.Now.Add(c.age)); (len(missing) == 1) != c.serverUploads {
			t.Errorf("%s: %d uploads", name, len(missing))
		}
	}
}
