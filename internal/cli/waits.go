package cli

import (
	"cmp"
	"strings"

	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// progressOf says on one line what a cluster waits for, and what a person must do if that needs one.
func (a *app) progressOf(cluster *v1.Cluster) string {
	status := cluster.Status
	if len(status.Waits) == 0 {
		return cmp.Or(status.Message, string(status.Phase))
	}
	cause := status.Waits[0]
	if !cause.NeedsAttention {
		return cause.Message
	}
	return strings.TrimSpace("needs attention: " + cause.Message + ". " + a.remedyOf(cause))
}

// adviceOf returns a line to add to the error of a cluster that needs attention, or "".
func (a *app) adviceOf(cluster *v1.Cluster) string {
	waits := cluster.Status.Waits
	if len(waits) == 0 || !waits[0].NeedsAttention || a.remedyOf(waits[0]) == "" {
		return ""
	}
	return "\nTo do: " + a.remedyOf(waits[0])
}

func (a *app) remedyOf(wait v1.Wait) string {
	if wait.Command == "" {
		return wait.Remedy
	}
	return strings.TrimSpace(wait.Remedy + " The command is `" + a.flags.Complete(wait.Command) + "`")
}

// suggest returns a slipway command that reaches the same management cluster as this one.
func (a *app) suggest(namespace string, args ...string) string {
	return a.flags.Complete(remedy.Command(namespace, args...))
}
