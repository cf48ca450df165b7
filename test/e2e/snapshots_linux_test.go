package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/s3server"
)

// awaitSnapshots waits until the cluster dev has some number of snapshots with a trigger, each in the bucket and on some number of machines.
func (s *site) awaitSnapshots(trigger string, count int, copies int32) (found []v1.EtcdSnapshot) {
	s.t.Helper()
	await.NilWithin(s.t, patience, func() error {
		var list v1.EtcdSnapshotList
		s.must(json.Unmarshal([]byte(s.slipway("snapshot", "list", "dev", "-o", "json")), &list))
		found = slices.DeleteFunc(list.Items, func(item v1.EtcdSnapshot) bool { return item.Status.Trigger != trigger })
		if len(found) != count || slices.ContainsFunc(found, func(item v1.EtcdSnapshot) bool { return item.Status.Copies != copies || item.Status.URL == "" }) {
			return errors.New(s.slipway("snapshot", "list", "dev"))
		}
		return nil
	})
	return found
}

func TestNoSnapshotIsLostOrLeakedOnRealNodes(t *testing.T) {
	prereq.All(t)
	port := s3server.Start(t)
	s := newSite(t)
	place := v1.S3{Endpoint: fmt.Sprint("127.0.0.1:", port), PlainHTTP: true, Bucket: s3server.Bucket, Folder: "prod/dev"}
	bucket := snapshot.Bucket{S3: place, AccessKey: s3server.AccessKey, SecretKey: s3server.SecretKey}
	spec := func(members int) string {
		return fmt.Sprintf(`controlPlane: {replicas: %d, machine: {driver: sandbox}}
snapshots: {s3: {endpoint: %q, plainHTTP: true, bucket: %s, folder: prod, credentialSecret: bucket}}`, members, place.Endpoint, place.Bucket)
	}
	s.up(spec(1), bucketSecret())
	management := []string{"--kubeconfig", s.plane.Home.Kubeconfig()}
	key := s.kubectl(append(management, "get", "secret", "dev-snapshot-key", "-o", "go-template={{.data.key | base64decode}}")...)
	const marker = "only-the-database-has-this-text"
	s.kubectl("create", "configmap", "before", "--from-literal=text="+marker)
	wantEncrypted := func(name string) {
		t.Helper()
		all, err := bucket.List(t.Context(), nil)
		s.must(err)
		i := slices.IndexFunc(all, func(m snapshot.Manifest) bool { return strings.HasPrefix(m.Name, name) })
		if i < 0 {
			t.Fatalf("the bucket has no %s: %+v", name, all)
		}
		var stored, database bytes.Buffer
		s.must(bucket.ReadObject(t.Context(), all[i].Object, func(content io.Reader) error {
			read, err := snapshot.Open(io.TeeReader(content, &stored))
			if err != nil {
				return err
			}
			return read.Extract(&database, key)
		}))
		if strings.Contains(stored.String(), marker) || !strings.Contains(database.String(), marker) {
			t.Errorf("%s is not encrypted, or lacks the cluster's data", all[i].Object)
		}
	}
	configMaps := func() string {
		s.connect()
		return s.kubectl("get", "configmaps", "-o", "name")
	}

	first := s.machines("dev-control")[0]
	s.step("with only a bucket set, the agent takes and uploads a snapshot once 12 hours have passed", func() {
		stopOffer := s.offer(first, port)
		defer stopOffer()
		since := time.Now().Add(-12 * time.Hour).UTC().Format(time.RFC3339)
		s.on(first, fmt.Sprintf(`echo '{"formatVersion": 1, "state": %q}' >/tmp/since; cp /tmp/since %s/scheduled.json`, since, agentapi.DataDir))
		name := s.awaitSnapshots(snapshot.Scheduled, 1, 1)[0].Name
		s.on(first, "test -e "+agentapi.SnapshotDir+"/"+name+".snapshot.uploaded")
		wantEncrypted(name)
		s.awaitOutput("Z", append(management, "get", "cluster", "dev", "-o", "jsonpath={.status.lastSnapshot}")...)
	})
	s.step("snapshots are copied to new members, and outlive the machine that took them", func() {
		s.slipway("snapshot", "create", "dev", "keep")
		wantEncrypted("keep")
		s.up(spec(3))
		s.awaitSnapshots(snapshot.Manual, 1, 3)
		s.kubectl(append(management, "annotate", "machine", first.Name, v1.AnnotationDeleteMachine+"=true")...)
		s.up(spec(1))
		s.awaitReplaced("dev-control-plane", 1, []string{first.Name})
	})
	s.step("the only member hands them to its replacement", func() {
		old := names(s.machines("dev-control"))
		s.slipway("rollout", "restart", "dev-control-plane", "--yes")
		s.awaitReplaced("dev-control-plane", 1, old)
		s.awaitSnapshots(snapshot.Manual, 1, 1)
		s.awaitSnapshots(snapshot.Scheduled, 1, 1)
	})
	s.step("a restore from the bucket can be undone", func() {
		s.connect()
		s.kubectl("create", "configmap", "after")
		s.on(s.machines("dev-control")[0], "rm "+agentapi.SnapshotDir+"/keep.snapshot")
		s.awaitSnapshots(snapshot.Manual, 1, 0)
		s.slipway("snapshot", "restore", "dev", "keep", "--yes")
		if got := configMaps(); strings.Contains(got, "after") || !strings.Contains(got, "before") {
			t.Errorf("after the restore there are %s", got)
		}
		s.slipway("snapshot", "restore", "dev", s.awaitSnapshots(snapshot.Restore, 1, 1)[0].Name, "--yes")
		if got := configMaps(); !strings.Contains(got, "after") {
			t.Errorf("after undoing it there are %s", got)
		}
		s.awaitSnapshots(snapshot.Restore, 2, 1)
	})
	s.step("a deletion takes a last snapshot and keeps the key, although the Secrets are deleted first", func() {
		s.kubectl(append(management, "delete", "secret", "bucket", "dev-snapshot-key")...)
		s.slipway("delete", "cluster", "dev", "--yes")
		wantEncrypted("dev-final-")
		const keys = "go-template={{range .items}}{{.data.key | base64decode}}{{end}}"
		kept := s.kubectl(append(management, "get", "secrets", "-n", "kube-system", "-l", v1.LabelKeptKeys, "-o", keys)...)
		if kept != key {
			t.Error("kube-system does not have the key")
		}
	})
}
