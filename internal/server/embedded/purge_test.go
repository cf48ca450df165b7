package embedded

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/sys/home"
)

func TestAPurgeThatIsToKeepTheKeysNeverDeletesThem(t *testing.T) {
	for name, test := range map[string]struct {
		keepIn string
		moved  bool
	}{
		"the directory is new":       {"kept", true},
		"the directory exists":       {"taken", false},
		"its parent does not exist":  {"missing/kept", false},
		"it is inside what is moved": {"", false},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			plane := Plane{Home: home.Dir(filepath.Join(root, "home"))}
			for _, dir := range []string{plane.Home.Plane(), filepath.Join(root, "taken")} {
				if err := os.MkdirAll(dir, 0o700); err != nil {
					t.Fatal(err)
				}
			}
			if err := os.WriteFile(filepath.Join(plane.Home.Plane(), "key"), []byte("needed"), 0o600); err != nil {
				t.Fatal(err)
			}
			keepIn := home.Dir(filepath.Join(root, test.keepIn))
			if test.keepIn == "" {
				keepIn = home.Dir(filepath.Join(plane.Home.Plane(), "kept"))
			}

			err := plane.Purge(t.Context(), keepIn)
			holder := keepIn
			if !test.moved {
				holder = plane.Home
			}
			if (err == nil) != test.moved || err != nil && !strings.Contains(err.Error(), "stays in "+plane.Home.Plane()) {
				t.Errorf("the purge ends with %v", err)
			}
			if key, err := os.ReadFile(filepath.Join(holder.Plane(), "key")); string(key) != "needed" {
				t.Errorf("the key is %q: %v", key, err)
			}
		})
	}
}
