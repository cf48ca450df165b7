package ssh

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/node/agentapi"
)

func TestTheScriptsChangeOnlyAHostOfTheirMachineAndStopAtAFailure(t *testing.T) {
	const untouched = "agent blobs owner"
	for name, c := range map[string]struct {
		script, owner, agent string
		fails                bool
		want                 string
	}{
		"a cleanup":                          {cleanScript, "ours", "exit 0", false, ""},
		"a cleanup of another machine":       {cleanScript, "theirs", "exit 0", false, untouched},
		"a cleanup of a host with no owner":  {cleanScript, "", "exit 0", false, untouched},
		"a cleanup that fails":               {cleanScript, "ours", "exit 1", true, untouched + " releasing"},
		"an installation on another machine": {installScript, "theirs", "exit 0", true, untouched},
		"a truncated upload":                 {installScript, "ours", "exit 0", true, untouched},
	} {
		data := filepath.Join(t.TempDir(), "data")
		if err := errors.Join(
			os.MkdirAll(data+"/blobs", 0o700),
			os.WriteFile(data+"/owner", []byte(c.owner+"\n"), 0o600),
			os.WriteFile(data+"/agent", []byte("#!/bin/sh\n"+c.agent), 0o700),
		); err != nil {
			t.Fatal(err)
		}
		script := strings.ReplaceAll(c.script, agentapi.DataDir, quote(data))
		if strings.ContainsAny(data, " \t\n*?[") || !strings.HasPrefix(script, "data="+quote(data)+" ") {
			t.Fatalf("the script might reach beyond %s", data)
		}
		output, err := exec.CommandContext(t.Context(), "sh", "-c", script, "slipway", "ours", strings.Repeat("0", 64)).CombinedOutput()
		entries, _ := os.ReadDir(data)
		var left []string
		for _, entry := range entries {
			left = append(left, entry.Name())
		}
		blobs, _ := os.ReadDir(data + "/blobs")
		owner, absent := os.ReadFile(data + "/owner")
		if (err != nil) != c.fails || strings.Join(left, " ") != c.want || len(blobs) > 0 || absent == nil && string(owner) != c.owner+"\n" {
			t.Errorf("%s leaves %v, the blobs %v and the owner %q: %v: %s", name, left, blobs, owner, err, output)
		}
	}
}
