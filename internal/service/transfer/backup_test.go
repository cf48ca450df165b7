package transfer_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/service/transfer"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

// backup has the test's own namespace alone, since the management cluster is shared.
func (p *planes) backup() *transfer.Backup {
	b, err := transfer.Take(p.t.Context(), p.here.API)
	p.here.Must(err)
	b.Objects = slices.DeleteFunc(b.Objects, func(o *unstructured.Unstructured) bool { return o.GetNamespace() != p.here.Namespace })
	return b
}

func (p *planes) restore(b *transfer.Backup, force bool) (transfer.Outcome, error) {
	return transfer.Restorer{To: p.there.API, Force: force, Progress: quiet{}}.Restore(p.t.Context(), b)
}

func TestAStaleBackupIsHeldAndACurrentOneTakesOverWithNoRestart(t *testing.T) {
	p := newPlanes(t)
	stale := p.backup()
	p.here.Patch("Cluster", "a", "{spec: {components: {kubelet: {args: {max-pods: '70'}}}}}")
	p.here.Await("a", v1.ClusterReady, "")
	p.here.Settle()
	current := p.backup()
	p.before = machines(p.here)
	p.here.Stop()
	p.there.Restart()

	_, err := p.restore(stale, false)
	if want(t, err, "is not as the backup has it"); !errors.Is(err, transfer.ErrHeld) {
		t.Fatal(err)
	}
	p.there.Await("a", v1.ClusterPaused, "is not as the backup has it")
	p.there.Must(transfer.Restorer{To: p.there.API, Progress: quiet{}}.Abort(t.Context(), stale))
	p.wantGone(p.there, "login")

	_, err = p.restore(stale, false)
	want(t, err, "it stays paused")
	if outcome, err := p.restore(current, false); err != nil || len(outcome.Restored) != 1 {
		t.Fatal(outcome, err)
	}
	p.wantManaged(p.there)
	p.there.PutSecret("login", v1.SecretTypeRegistry, map[string]string{"username": "robot", "password": "a newer password"})
	if outcome, err := p.restore(stale, true); err != nil || len(outcome.Present) != 1 || len(outcome.Kept) != 1 {
		t.Fatal(outcome, err)
	}

	// The management cluster that was thought lost comes back, and the nodes refuse its node configs.
	p.there.Stop()
	p.here.Start()
	p.here.Patch("Cluster", "a", "{spec: {components: {kubelet: {args: {max-pods: '71'}}}}}")
	await.Nil(t, func() error {
		if status := fmt.Sprint(p.here.Cluster("a").Status); !strings.Contains(status, "takes orders from a newer manager") {
			return errors.New(status)
		}
		return nil
	})
}

func TestARestoreWritesNothingBesideAnotherClusterOfItsNameAndForceOverridesTheCheck(t *testing.T) {
	p := newPlanes(t)
	b := p.backup()
	p.there.Apply("Cluster", "a", "{}")
	p.there.Await("a", v1.ClusterPending, "")
	_, err := p.restore(b, true)
	if want(t, err, "the management cluster has another Cluster"); slices.Contains(p.there.SecretNames(), "login") {
		t.Error("a part was restored")
	}
	p.there.Delete("Cluster", "a")
	p.there.AwaitGone("Cluster", "a")

	p.here.Stop()
	p.here.Simulate("a", func(c *simulation.Cluster) {
		c.Machines[p.here.Machines("a-w")[0].Annotations[v1.AnnotationID]].Stopped = true
	})
	p.there.Restart()
	_, err = p.restore(b, false)
	want(t, err, "does not answer")
	_, err = p.restore(b, true)
	if p.there.Must(err); policy.Paused(p.there.Cluster("a"), nil) {
		t.Error("it is still paused")
	}
}

func TestABackupOpensOnlyWholeAndWithItsKey(t *testing.T) {
	t.Parallel()
	p := &planes{t: t, here: testenv.Namespace(t)}
	p.here.Apply("Cluster", "listed", "{}")
	key, keyErr := age.GenerateX25519Identity()
	other, err := age.GenerateX25519Identity()
	p.here.Must(errors.Join(keyErr, err))
	file := filepath.Join(t.TempDir(), "backup.age")
	run := func(code int, text, stdin string, args ...string) {
		t.Helper()
		if output, got := p.slipway(p.here, stdin, append([]string{"backup"}, args...)...); got != code ||
			!strings.Contains(output, text) || strings.Contains(output, key.String()) {
			t.Errorf("%v: want %d and %q: %d, %s", args, code, text, got, output)
		}
	}
	run(2, "at least 12 characters", "short\n", "create", file, "--passphrase-file", "-")
	run(2, "must be a public key", "", "create", file, "--recipient", key.String())
	run(0, "written", "a long passphrase\n", "create", file, "--passphrase-file", "-")
	run(0, "listed", "\ufeffa long passphrase\r\n", "show", file, "--passphrase-file", "-")
	run(0, "written", "", "create", file, "--recipient", key.Recipient().String())
	run(0, "listed", "# created: today\r\n"+key.String()+"\r\n", "show", file, "--identity-file", "-")
	run(2, "another passphrase or key", other.String(), "restore", file, "--identity-file", "-")
	run(2, "add --yes", key.String(), "restore", file, "--identity-file", "-")

	whole, err := os.ReadFile(file)
	p.here.Must(err)
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 || bytes.Contains(whole, []byte("listed")) {
		t.Errorf("the file is open to others: %v, %v", info, err)
	}
	written := func(b transfer.Backup) []byte {
		var sealed bytes.Buffer
		p.here.Must(b.Write(&sealed, key.Recipient()))
		return sealed.Bytes()
	}
	flipped := bytes.Clone(whole)
	flipped[len(flipped)-20] ^= 1
	pod := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Pod", "metadata": map[string]any{"name": "p", "namespace": "default"}}}
	for _, c := range []struct {
		text    string
		content []byte
	}{
		{"not a backup", nil}, {"not a backup", []byte("kind: Cluster\n")}, {"damaged or cut short", whole[:len(whole)-1]}, {"damaged or cut short", flipped},
		{"format version 2", written(transfer.Backup{FormatVersion: 2})}, {"not a backup of Slipway", written(transfer.Backup{})},
		{"it holds Pod default/p", written(transfer.Backup{FormatVersion: 1, ID: "1", Objects: []*unstructured.Unstructured{pod}})},
	} {
		p.here.Must(os.WriteFile(file, c.content, 0o600))
		run(2, c.text, key.String(), "restore", file, "--identity-file", "-")
	}
}
