package why

import (
	"slices"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Pod is the pod of an add-on that is to blame.
type Pod struct {
	// Name is namespace/name.
	Name      string `json:"name"`
	Container string `json:"container,omitempty"`
	// Log is the end of the container's log.
	Log string `json:"log,omitempty"`
}

// followAddon adds the chain down to an add-on's pod. The pod may be gone, as after a rollback, so its log is the one that the server has kept.
func (r *Report) followAddon(parts Parts, name string) {
	statuses := parts.Cluster.Status.Addons
	i := slices.IndexFunc(statuses, func(addon v1.AddonStatus) bool { return addon.Name == name })
	if i < 0 {
		return
	}
	r.Chain = append(r.Chain, Link{"addon/" + name, describe(string(statuses[i].State), statuses[i].Message)})
	if pod := parts.Addons.FaultyPod(name); pod != nil {
		r.Chain = append(r.Chain, Link{"pod/" + pod.Pod, pod.Message})
		r.Cause.Pod = &Pod{Name: pod.Pod, Container: pod.Container, Log: pod.Log}
	}
}
