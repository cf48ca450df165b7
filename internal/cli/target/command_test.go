package target

import (
	"strings"
	"testing"
)

func TestASuggestedCommandReachesTheSameManagementCluster(t *testing.T) {
	t.Setenv("SLIPWAY_HOME", t.TempDir())
	t.Setenv("SLIPWAY_KUBECONFIG", "")
	if got := (&Flags{}).Complete("kubectl get machines"); !strings.HasSuffix(got, "/plane/kubeconfig") {
		t.Errorf("for the embedded plane, the command is %s", got)
	}
	t.Setenv("SLIPWAY_KUBECONFIG", "/etc/team")
	for _, c := range []struct {
		flags         Flags
		command, want string
	}{
		{Flags{}, "slipway retry dev", "slipway retry dev"},
		{Flags{}, "kubectl get machines", "kubectl get machines --kubeconfig /etc/team"},
		{Flags{Kubeconfig: "my config", Context: "prod"}, "slipway retry dev", "slipway retry dev --kubeconfig 'my config' --context prod"},
		{Flags{Context: "prod"}, "", ""},
	} {
		if got := c.flags.Complete(c.command); got != c.want {
			t.Errorf("with %+v, the command is %q, want %q", c.flags, got, c.want)
		}
	}
}
