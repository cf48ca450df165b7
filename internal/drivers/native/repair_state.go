package native

import "time"

// repairState is what the engine remembers about a machine's faults.
type repairState struct {
	// KubeletRestarts counts the restarts that were to make its kubelet register the Node again.
	KubeletRestarts int `json:"kubeletRestarts,omitempty"`
	// NodeAwaitedSince is set while its kubelet runs and has no Node: to when that was noticed, and then to each restart.
	NodeAwaitedSince time.Time `json:"nodeAwaitedSince,omitzero"`
	// DownBeforeRestart names the processes that were already down when its turn in a roll began.
	DownBeforeRestart []string `json:"downBeforeRestart,omitempty"`
}
