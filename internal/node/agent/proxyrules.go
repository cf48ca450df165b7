package agent

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/node/agentapi"
)

const kubeProxy = "kube-proxy"

// sweepProxyRules has a kube-proxy that has left the plan remove its rules, which would else
// go on sending Services to pods that are long gone. A link to its program marks that it has run.
func (a *Agent) sweepProxyRules(ctx context.Context, plan *agentapi.NodeConfig) (done bool, err error) {
	last := filepath.Join(a.options.DataDir, "last-kube-proxy")
	if i := slices.IndexFunc(plan.Programs, func(p agentapi.Program) bool { return filepath.Base(p.Path) == kubeProxy }); i >= 0 {
		blob, _ := a.blobPath(plan.Programs[i].SHA256)
		return true, symlink(blob, last)
	}
	if _, err := os.Lstat(last); err != nil {
		return true, nil //nolint:nilerr // It has never run here.
	}
	if slices.ContainsFunc(a.supervisor.Status(), func(p agentapi.ProcessStatus) bool { return p.Name == kubeProxy }) {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cleanup := exec.CommandContext(ctx, last, "--cleanup")
	cleanup.Env = []string{"PATH=" + systemPath}
	// It also fails for the modes that the host has no tools for, and has then removed the rest.
	if output, err := cleanup.CombinedOutput(); err != nil {
		logrus.Warnf("kube-proxy --cleanup: %v: %s", err, bytes.TrimSpace(output))
	}
	return true, os.Remove(last)
}
