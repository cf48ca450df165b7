package addons

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/server"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

// serverCommand has the test binary run the controllers of one namespace, in a process that can be killed.
const serverCommand = "controllers"

func runServer(kubeconfig, namespace, dir string) {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	// It ends with the test that has started it.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(err)
	api, err := client.New(config)
	must(err)
	cache, err := release.NewCache(dir + "/cache")
	must(err)
	options := server.Options{Client: api, Namespace: namespace, Home: home.Dir(dir), Cache: cache, Clock: clock.RealClock{}}
	controllers, err := server.Assemble(context.Background(), options)
	must(err)
	log.Fatal(controllers.Run(context.Background()))
}

// killer stands between a server and the API server, which is both its management cluster and its imported one.
// It kills the server when a certain write has been made, before the server learns of that.
type killer struct {
	env
	kubeconfig string

	mu      sync.Mutex
	process *exec.Cmd
	// countdown is the number of writes up to the fatal one, and killedAt describes that once it has come.
	countdown int
	killedAt  string
}

func newKiller(t *testing.T) *killer {
	k := &killer{env: env{testenv.Namespace(t), newTarget(t)}}
	transport, err := rest.TransportFor(k.API.Config)
	k.Must(err)
	address, err := url.Parse(k.API.Config.Host)
	k.Must(err)
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), ModifyResponse: k.count,
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(address) },
	})
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
	proxy.StartTLS()
	t.Cleanup(func() {
		k.kill()
		proxy.Close()
	})

	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw})
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "a", Contexts: map[string]*clientcmdapi.Context{"a": {Cluster: "a"}},
		Clusters: map[string]*clientcmdapi.Cluster{"a": {Server: proxy.URL, CertificateAuthorityData: ca}},
	})
	k.Must(err)
	k.kubeconfig = writeFile(t, kubeconfig)
	k.PutSecret("access", v1.SecretTypeKubeconfig, map[string]string{v1.KubeconfigKey: string(kubeconfig)})
	return k
}

// count counts the writes to the add-on's namespace and to the cluster's state.
func (k *killer) count(response *http.Response) error {
	request := response.Request
	counts := strings.Contains(request.URL.Path, "/namespaces/"+k.name+"/") || strings.HasSuffix(request.URL.Path, v1.StateSecretName("a"))
	if request.Method == http.MethodGet || !counts {
		return nil
	}
	k.mu.Lock()
	k.countdown--
	fatal := k.countdown == 0
	k.mu.Unlock()
	if fatal {
		k.kill()
		k.mu.Lock()
		defer k.mu.Unlock()
		k.killedAt = request.Method + " " + request.URL.Path
	}
	return nil
}

func (k *killer) start() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.process = exec.Command(os.Args[0], serverCommand, k.kubeconfig, k.Namespace, k.T.TempDir())
	_, err := k.process.StdinPipe()
	k.Must(errors.Join(err, k.process.Start()))
}

func (k *killer) kill() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.process != nil {
		_ = k.process.Process.Kill()
		_ = k.process.Wait()
		k.process = nil
	}
}

// changeKilledAt sets the add-on, kills the server at a write, and waits for the next server to finish. It is false if there were fewer writes.
func (k *killer) changeKilledAt(write int, addon string) (killed bool) {
	k.mu.Lock()
	k.countdown, k.killedAt = write, ""
	k.mu.Unlock()
	k.set(addon)
	await.Nil(k.T, func() error {
		cluster := k.Cluster("a")
		k.mu.Lock()
		at, ready := k.killedAt, cluster.Status.Phase == v1.ClusterReady && cluster.Status.ObservedGeneration == cluster.Generation
		if ready && k.countdown > 0 {
			k.countdown = -1
		}
		ended := k.countdown < 0 && k.process != nil
		k.mu.Unlock()
		if killed = at != ""; killed {
			k.T.Log("killed at", at)
			k.start()
		} else if !ended {
			return fmt.Errorf("it is %s: %s", cluster.Status.Phase, cluster.Status.Message)
		}
		return nil
	})
	await.Nil(k.T, func() error {
		cluster := k.Cluster("a")
		if cluster.Status.Failure != nil {
			k.T.Fatalf("the interruption counts as a failure: %s", cluster.Status.Failure.Message)
		}
		if cluster.Status.Phase != v1.ClusterReady || cluster.Status.ObservedGeneration < cluster.Generation {
			return fmt.Errorf("it is %s: %s", cluster.Status.Phase, cluster.Status.Message)
		}
		return nil
	})
	return killed
}

// wantConverged checks the release after a change to a tag. hooks are those that must have run, and once they have, in this order.
func (k *killer) wantConverged(tag string, hooks ...string) {
	k.T.Helper()
	history := k.history("app")
	if !strings.HasSuffix(history, "deployed") || strings.Count(history, "deployed") > 1 || strings.Contains(history, "pending") {
		k.T.Errorf("the history is %q", history)
	}
	if got := k.field("ConfigMap", "settings-"+tag, "data.value"); got != tag {
		k.T.Errorf("the value is %q, want %q", got, tag)
	}
	// A hook runs again after an interruption, as it does with Helm, but no other event's hook runs.
	runs := strings.Fields(k.pods.takeRuns())
	hasOthers := slices.ContainsFunc(runs, func(run string) bool { return !slices.Contains(hooks, run) })
	if hasOthers || !slices.Equal(runs[max(0, len(runs)-len(hooks)):], hooks) {
		k.T.Errorf("the hooks %q have run, want %q", runs, hooks)
	}
}

// killPoints is more than the writes of an install or an upgrade, which the last subtest checks.
const killPoints = 24

func TestAServerThatIsKilledAtAnyWriteFinishesAnInstallAndAnUpgrade(t *testing.T) {
	t.Parallel()
	for write := 1; write <= killPoints; write++ {
		t.Run(fmt.Sprint("write ", write), func(t *testing.T) {
			t.Parallel()
			k := newKiller(t)
			k.putChart("app", templates(
				generatedKey, configMap("'settings-{{ .Values.tag }}'", "{{ .Values.tag }}"),
				hook("before", "{{ ternary \"install\" \"upgrade\" .Release.IsInstall }}", "pre-install,pre-upgrade", 0, "before-hook-creation"),
				hook("after", "{{ .Values.tag }}", "post-install,post-upgrade", 0, "before-hook-creation,hook-succeeded"),
			))
			k.start()
			k.change()

			killedInInstall := k.changeKilledAt(write, k.chart("app", "{tag: v1}"))
			k.wantConverged("v1", "before:install", "after:v1")
			key := k.field("Secret", "db", "data.key")
			killedInUpgrade := k.changeKilledAt(write, k.chart("app", "{tag: v2}"))
			k.wantConverged("v2", "before:upgrade", "after:v2")
			if now := k.field("Secret", "db", "data.key"); now != key || key == "" || k.get("ConfigMap", "settings-v1") != nil {
				t.Errorf("the key was %q and is %q; the old ConfigMap is %v", key, now, k.get("ConfigMap", "settings-v1"))
			}
			if killed := killedInInstall || killedInUpgrade; write == 1 && !killed || write == killPoints && killed {
				t.Errorf("the kill points do not cover the writes: killed is %t", killed)
			}
		})
	}
}
