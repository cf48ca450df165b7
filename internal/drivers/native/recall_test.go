package native

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/pkg/drivers"
)

func TestARecalledStateIsThatOfTheRequestWhateverTheLastCallerDid(t *testing.T) {
	e := New(Options{}).(*engine)
	recall := func(text string) *model.State {
		t.Helper()
		got, err := e.recall(drivers.Request{Cluster: drivers.Ref{Name: "a"}, State: []byte(text)})
		if err != nil {
			t.Fatal(err)
		}
		return got.state
	}
	const stored = `{"pki": {}, "version": "v1", "nodes": {"m": {"address": "192.0.2.1"}}}`
	first := recall(stored)
	first.Version, first.Nodes["m"].Address, first.Nodes["new"] = "changed", "changed", &model.NodeState{}
	if again := recall(stored); again.PKI != first.PKI {
		t.Error("the same state was decoded twice")
	} else if again.Version != "v1" || len(again.Nodes) != 1 || again.Nodes["m"].Address != "192.0.2.1" {
		t.Errorf("a caller's changes have stayed: %+v", again)
	}
	if _, err := e.recall(drivers.Request{Cluster: drivers.Ref{Name: "a"}, State: []byte("{")}); err == nil {
		t.Error("a damaged state was taken for the last one")
	}
	if later := recall(`{"version": "v2"}`); later.Version != "v2" || len(later.Nodes) != 0 {
		t.Errorf("an older state was recalled: %+v", later)
	}
}
