package embedded

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/sys/home"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// plant creates the named files below a directory. Each holds its name.
func plant(t *testing.T, dir, names string) {
	t.Helper()
	for name := range strings.FieldsSeq(names) {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(name), 0o600))
	}
}

// filesIn returns the content of each file below a directory, by its relative path.
func filesIn(t *testing.T, dir string) map[string]string {
	t.Helper()
	files, tree := map[string]string{}, os.DirFS(dir)
	must(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(tree, path)
		files[path] = string(content)
		return err
	}))
	return files
}

func wantFiles(t *testing.T, dir, want string) {
	t.Helper()
	if got := strings.Join(slices.Sorted(maps.Keys(filesIn(t, dir))), " "); got != want {
		t.Errorf("the files are %q, want %q", got, want)
	}
}

func TestPurgeDeletesOnlySlipwaysFilesAndNoKeyThatIsToBeKept(t *testing.T) {
	for _, test := range []struct {
		name, others string
		keep, fails  bool
		left         string
	}{
		{name: "nothing else"},
		{name: "a user's files", others: "home/notes home/sandbox/notes", left: "home/notes home/sandbox/notes"},
		{name: "keys to keep", keep: true, left: "kept/plane/pki/key"},
		{
			name: "the place for the keys is taken", others: "kept/other", keep: true, fails: true,
			left: "home/plane/pki/key home/server.lock home/simulated/a kept/other",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			root := t.TempDir()
			plant(t, root, "home/plane/pki/key home/server.lock home/simulated/a "+test.others)
			plane := Plane{Home: home.Dir(filepath.Join(root, "home"))}
			var keepIn home.Dir
			if test.keep {
				keepIn = home.Dir(filepath.Join(root, "kept"))
			}
			if err := plane.Purge(t.Context(), keepIn); (err != nil) != test.fails {
				t.Errorf("the error is %v", err)
			}
			wantFiles(t, root, test.left)
			if exists(string(plane.Home)) != strings.Contains(test.left, "home/") {
				t.Error("the empty state directory stays")
			}
		})
	}
}

func TestEtcdsDataSurvivesAnInterruptedReplacement(t *testing.T) {
	for before, want := range map[string]string{
		"":                        "",
		"etcd/db etcd.new/db":     "etcd/db",
		"etcd.old/db etcd.new/db": "etcd.old/db",
		"etcd/db etcd.old/db":     "etcd/db",
	} {
		dir := t.TempDir()
		plant(t, dir, before)
		must(t, etcdParent(dir).undoHalfReplacement())
		if got := filesIn(t, dir)["etcd/db"]; got != want {
			t.Errorf("from %q, the data is that of %q, want %q", before, got, want)
		}
	}
}

func TestEtcdsDataStaysIfItCannotBeRebuilt(t *testing.T) {
	dir := t.TempDir()
	plant(t, dir, "etcd/member/wal/log")
	if err := etcdParent(dir).dropWriteAheadLog(Ports{EtcdPeer: 1}); err == nil {
		t.Error("a directory with no database was rebuilt")
	}
	if !exists(filepath.Join(dir, "etcd/member/wal/log")) {
		t.Error("the data is gone")
	}
}

func TestTheEncryptionKeyIsNeverReplaced(t *testing.T) {
	const key, data = "pki/encryption.yaml", " etcd/member/db "
	recorded := digestOf([]byte(key))
	for _, test := range []struct {
		name, files, digest, refusal string
		complete                     bool
	}{
		{name: "a first start", files: "pki/other", complete: true},
		{name: "unencrypted data", files: "pki/other" + data + stateFile},
		{name: "a key that was not recorded yet", files: key + data + stateFile},
		{name: "the recorded key", files: key + data + stateFile, digest: recorded},
		{name: "a lost key", files: "pki/other" + data + stateFile, digest: recorded, refusal: "is missing"},
		{name: "another key", files: key + data + stateFile, digest: "other", refusal: "has been changed"},
		{name: "data with no record and no key", files: "pki/other" + data, refusal: "is missing"},
	} {
		t.Run(test.name, func(t *testing.T) {
			plane := Plane{Home: home.Dir(t.TempDir())}
			plant(t, plane.path(), test.files)
			before := filesIn(t, plane.path())[key]
			state := State{Encryption: Encryption{KeyDigest: test.digest}}
			err := plane.ensureKey(&state)
			if (err == nil) != (test.refusal == "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
				t.Fatalf("the error is %v, want %q", err, test.refusal)
			}
			after := filesIn(t, plane.path())[key]
			if after != before && (before != "" || err != nil) {
				t.Error("a new key was written")
			}
			if want := (Encryption{digestOf([]byte(after)), test.complete}); err == nil && state.Encryption != want {
				t.Errorf("the record is %+v, want %+v", state.Encryption, want)
			}
		})
	}
}

func TestTheCAsAreNeverReplaced(t *testing.T) {
	dir, now := home.Dir(t.TempDir()), time.Now()
	plant(t, dir.Plane(), "pki/other")
	must(t, writeCredentials(dir, Ports{}, now))
	first := filesIn(t, dir.Plane())

	must(t, writeCredentials(dir, Ports{}, now.AddDate(1, 0, 0)))
	renewed := filesIn(t, dir.Plane())
	for name, kept := range map[string]bool{"pki/ca.crt": true, "pki/etcd-ca.crt": true, "pki/signing.key": true, "pki/admin.pem": false} {
		if (first[name] == renewed[name]) != kept {
			t.Errorf("a renewal should keep %s: %t", name, kept)
		}
	}

	plant(t, dir.Plane(), "pki/keys.json")
	damaged := filesIn(t, dir.Plane())
	if err := writeCredentials(dir, Ports{}, now); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with damaged keys, the error is %v", err)
	}
	if !maps.Equal(damaged, filesIn(t, dir.Plane())) {
		t.Error("damaged keys were overwritten")
	}
}
