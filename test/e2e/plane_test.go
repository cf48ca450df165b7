package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/server/embedded/upkeep"
	"slipway.dev/slipway/internal/sys/statefile"
	"slipway.dev/slipway/test/support/await"
)

const clearText = "a-value-in-clear"

func (s *site) planeSecrets() typedcorev1.SecretInterface {
	api, err := s.plane.Client()
	s.must(err)
	return api.Kube.CoreV1().Secrets(metav1.NamespaceDefault)
}

func (s *site) createSecret(name string) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Immutable: new(true), StringData: map[string]string{"key": clearText}}
	await.Nil(s.t, func() error {
		_, err := s.planeSecrets().Create(s.t.Context(), secret, metav1.CreateOptions{})
		return err
	})
}

// filesWith lists the files of the state directory that hold a text.
func (s *site) filesWith(text string) (files []string) {
	s.must(filepath.WalkDir(string(s.plane.Home), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
				files = append(files, path)
			}
		}
		return err
	}))
	return files
}

// makeClearPlane leaves a stopped management plane as the first release did: with no key, and Secrets unencrypted.
func (s *site) makeClearPlane() {
	ctx := s.t.Context()
	s.must(os.MkdirAll(filepath.Dir(s.plane.EncryptionKey()), 0o700))
	noEncryption := "{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources: [secrets], providers: [{identity: {}}]}]}"
	s.must(os.WriteFile(s.plane.EncryptionKey(), []byte("---\n"+noEncryption), 0o600))
	programs := map[string]string{embedded.Server: s.program, embedded.APIServer: s.cache.Blobs().Path(s.release.Programs[embedded.APIServer].SHA256)}
	attended, err := s.plane.Attend(ctx, embedded.State{Version: s.release.Version, Programs: programs})
	s.must(err)
	s.must(attended.Run(ctx, embedded.Etcd, embedded.APIServer))
	s.createSecret("kept")
	s.createSecret("deleted")
	s.must(s.planeSecrets().Delete(ctx, "deleted", metav1.DeleteOptions{}))
	s.must(attended.Stop(ctx))
	state, err := s.plane.State()
	s.must(err)
	state.Encryption = embedded.Encryption{}
	s.must(statefile.Write(filepath.Join(s.plane.Home.Plane(), "plane.json"), 1, state))
	s.must(os.Remove(s.plane.EncryptionKey()))
}

// killUpOnce kills `slipway up` as soon as a file exists.
func (s *site) killUpOnce(path string) {
	up := exec.Command(s.program, "up", "--no-cluster")
	up.Env = append(os.Environ(), "SLIPWAY_HOME="+string(s.plane.Home), "SLIPWAY_CACHE="+s.cache.Dir(), "SLIPWAY_KUBECONFIG=")
	s.must(up.Start())
	defer func() { _, _ = up.Process.Kill(), up.Wait() }()
	await.Nil(s.t, func() error { _, err := os.Stat(path); return err })
}

func TestTheManagementPlaneEncryptsNewAndExistingSecrets(t *testing.T) {
	s := newSite(t)
	s.makeClearPlane()
	if files := fmt.Sprint(s.filesWith(clearText)); !strings.Contains(files, ".wal") || !strings.Contains(files, "snap/db") {
		t.Fatalf("the clear text is only in %s", files)
	}
	s.killUpOnce(s.plane.EncryptionKey())
	s.slipway("down")
	// This is what a crash leaves between the two renames that replace the directory.
	data := filepath.Join(s.plane.Home.Plane(), "etcd")
	s.must(os.Rename(data, data+".old"))
	s.must(os.MkdirAll(data+".new/member", 0o700))

	s.slipway("up", "--no-cluster")
	s.slipway("down")
	// This is what the systemd unit runs, with no other variable.
	_, err := s.try("", "env", "-i", "SLIPWAY_HOME="+string(s.plane.Home), s.plane.Binary(), "plane", "resume")
	s.must(err)
	s.createSecret("later")
	if files := s.filesWith(clearText); len(files) > 0 {
		t.Errorf("a Secret is unencrypted in %v", files)
	}
	kept, err := s.planeSecrets().Get(t.Context(), "kept", metav1.GetOptions{})
	if s.must(err); string(kept.Data["key"]) != clearText {
		t.Errorf("the Secret has %q", kept.Data)
	}

	aside := filepath.Join(s.dir, "key")
	s.must(os.Rename(s.plane.EncryptionKey(), aside))
	s.refused([]string{s.plane.EncryptionKey(), "is missing"}, "up", "--no-cluster")
	if _, err := os.Stat(s.plane.EncryptionKey()); err == nil {
		t.Error("a new key was created")
	}
	s.must(os.Rename(aside, s.plane.EncryptionKey()))
}

func TestALocalBackupRestoresTheManagementPlaneAndAPurgeKeepsItsKeys(t *testing.T) {
	s := newSite(t)
	s.up("deletionPolicy: Orphan\ncontrolPlane: {machine: {driver: simulated}}")
	// Stopping takes a last backup.
	s.slipway("down")
	damaged := s.plane.Home.Plane() + ".damaged"
	taken, err := upkeep.Backups(s.plane).List()
	if s.must(err); len(taken) == 0 {
		t.Fatal("there is no backup")
	}
	newest := filepath.Join(damaged, "backups", filepath.Base(upkeep.Backups(s.plane).Path(taken[0])))

	// These are the steps in docs/recovery.md.
	s.must(os.Rename(s.plane.Home.Plane(), damaged))
	s.slipway("up", "--no-cluster")
	s.slipway("backup", "restore", newest, "--identity-file", filepath.Join(damaged, "pki", "backup.key"), "--yes")
	s.slipway("up", "--timeout", patience.String())
	s.must(os.RemoveAll(damaged))

	s.slipway("delete", "cluster", "dev", "--yes")
	s.refused([]string{"dev-orphaned-", "may still be needed"}, "down", "--purge", "--yes")
	output := s.slipway("down", "--purge", "--force", "--yes")
	kept, err := filepath.Glob(string(s.plane.Home) + ".kept-*")
	if s.must(err); len(kept) != 1 || !strings.Contains(output, kept[0]) {
		t.Fatalf("kept %v, and said %s", kept, output)
	}
	s.must(os.Rename(kept[0], string(s.plane.Home)))
	s.slipway("up", "--no-cluster")
	secrets, err := s.planeSecrets().List(t.Context(), metav1.ListOptions{FieldSelector: "type=slipway.dev/state"})
	if s.must(err); len(secrets.Items) == 0 {
		t.Error("the orphan's keys are gone")
	}
}
