// Package proxyrules corrects the nftables rules that one kube-proxy process leaves for the next.
//
// When an endpoint goes away, kube-proxy empties its chain, and deletes the chain at a later sync. Since Kubernetes 1.33,
// a kube-proxy that starts takes each endpoint chain that exists for complete. So if it restarts between those two steps, and the
// endpoint has come back, the chain stays empty and connections to the Service are refused for good. A cluster's only API server
// withdraws its endpoint whenever it stops, which makes that likely in a restore, an upgrade and a CA rotation.
package proxyrules

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

const (
	tableName = "kube-proxy"
	// retiredPrefix starts the new name of an empty chain. kube-proxy deletes each chain with a slash in its name that it has no use for.
	retiredPrefix = "retired/"
	timeout       = 30 * time.Second
)

// document and the types below it are the parts of libnftables-json(5) that are needed here.
type document struct {
	Entries []entry `json:"nftables"`
}

type entry struct {
	Table  *object `json:"table,omitempty"`
	Chain  *object `json:"chain,omitempty"`
	Rule   *object `json:"rule,omitempty"`
	Rename *entry  `json:"rename,omitempty"`
}

type object struct {
	Family  string `json:"family"`
	Table   string `json:"table,omitempty"`
	Chain   string `json:"chain,omitempty"`
	Name    string `json:"name,omitempty"`
	NewName string `json:"newname,omitempty"`
	Handle  uint64 `json:"handle,omitempty"`
}

// RetireEmptyChains renames kube-proxy's empty chains for Services and endpoints, so that it writes them anew. kube-proxy must not be running.
// Unlike a deletion, that also works for a chain that a rule refers to, and unlike a flush of the table it interrupts no traffic.
func RetireEmptyChains(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tables, err := list(ctx, "tables")
	if err != nil {
		return err
	}
	var renames document
	for _, e := range tables {
		if e.Table == nil || e.Table.Name != tableName {
			continue
		}
		content, err := list(ctx, "table", e.Table.Family, tableName)
		if err != nil {
			return err
		}
		renames.Entries = append(renames.Entries, retirements(content)...)
	}
	if len(renames.Entries) == 0 {
		return nil
	}
	commands, err := json.Marshal(renames)
	if err != nil {
		return err
	}
	_, err = nft(ctx, commands, "--file", "-")
	return err
}

// retirements returns the commands that rename the empty chains of one table.
func retirements(table []entry) (renames []entry) {
	hasRules := map[string]bool{}
	for _, e := range table {
		if e.Rule != nil {
			hasRules[e.Rule.Chain] = true
		}
	}
	for _, e := range table {
		chain := e.Chain
		if chain == nil || hasRules[chain.Name] || !strings.Contains(chain.Name, "/") || strings.HasPrefix(chain.Name, retiredPrefix) {
			continue
		}
		renamed := object{Family: chain.Family, Table: chain.Table, Name: chain.Name, NewName: fmt.Sprint(retiredPrefix, chain.Handle)}
		renames = append(renames, entry{Rename: &entry{Chain: &renamed}})
	}
	return renames
}

func list(ctx context.Context, what ...string) ([]entry, error) {
	output, err := nft(ctx, nil, append([]string{"list"}, what...)...)
	if err != nil {
		return nil, err
	}
	var listed document
	err = json.Unmarshal(output, &listed)
	return listed.Entries, err
}

func nft(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "nft", append([]string{"--json"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("nft %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return output, nil
}
