// Package plugins tests plugins, built as their authors would, with a running server and a real API server.
package plugins

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/sys/process"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/clitest"
	"slipway.dev/slipway/test/support/testenv"
)

const repository = "../.."

func TestMain(m *testing.M) { testenv.Main(m) }

// Drivers belong to no namespace, so these tests run one at a time.
type env struct{ *testenv.Env }

func setUp(t *testing.T) env {
	e := env{testenv.New(t, nil)}
	t.Cleanup(func() {
		e.Stop()
		list, err := e.API.Drivers().List(context.Background(), metav1.ListOptions{})
		e.Must(err)
		for _, d := range list.Items {
			_, err := e.API.Drivers().Patch(context.Background(), d.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
			e.Must(err)
			_ = e.API.Drivers().Delete(context.Background(), d.Name, metav1.DeleteOptions{})
		}
		await.Nil(t, func() error {
			if left := pluginsRunning(); len(left) > 0 {
				return fmt.Errorf("the plugins %v have outlived the server", left)
			}
			return nil
		})
	})
	return e
}

func build(t *testing.T, dir, pkg, name string, flags ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), name)
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags", strings.Join(append(flags, "-s", "-w"), " "), "-o", program, pkg)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return program
}

// slipway runs a command that must end with a status, and print all the texts.
func (e env) slipway(stdin, args string, code int, texts ...string) {
	e.T.Helper()
	clitest.Want(e.T, stdin, append(strings.Fields(args), "--kubeconfig", e.Kubeconfig, "-n", e.Namespace), code, texts...)
}

func (e env) patchDriver(name, spec string) {
	e.T.Helper()
	_, err := e.API.Drivers().Patch(e.T.Context(), name, types.MergePatchType, []byte(`{"spec": `+spec+`}`), metav1.PatchOptions{})
	e.Must(err)
}

func (e env) awaitDriver(name, reason string, restarts int32) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		d, err := e.API.Drivers().Get(e.T.Context(), name, metav1.GetOptions{})
		if err == nil && (conditions.Get(d.Status.Conditions, v1.ConditionReady).Reason != reason ||
			d.Status.Restarts < restarts || d.Status.ObservedGeneration < d.Generation) {
			err = fmt.Errorf("want %s after %d restarts; there were %d, and %+v", reason, restarts, d.Status.Restarts, d.Status.Conditions)
		}
		return err
	})
}

// pluginsRunning lists the plugins that this process has started.
func pluginsRunning() (ids []int) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		status, _ := os.ReadFile(dir + "/status")
		program, _ := os.Readlink(dir + "/exe")
		if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) && strings.Contains(program, "/cache/plugins/") {
			id, _ := strconv.Atoi(filepath.Base(dir))
			ids = append(ids, id)
		}
	}
	return ids
}

func (e env) killPlugin() {
	e.T.Helper()
	var ids []int
	await.Nil(e.T, func() error {
		if ids = pluginsRunning(); len(ids) != 1 {
			return fmt.Errorf("want one plugin, not %v", ids)
		}
		return nil
	})
	e.Must(process.Signal(ids[0], syscall.SIGKILL))
}
