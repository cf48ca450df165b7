package cli

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/buildinfo"
	"slipway.dev/slipway/internal/builtin"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/conditions"
	"slipway.dev/slipway/internal/doctor"
	"slipway.dev/slipway/internal/home"
	"slipway.dev/slipway/internal/local"
	"slipway.dev/slipway/internal/manifest"
	"slipway.dev/slipway/internal/release"
	"slipway.dev/slipway/internal/sandbox"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	sandboxdriver "slipway.dev/slipway/pkg/drivers/sandbox"
	"slipway.dev/slipway/pkg/settings"
)

//go:embed quickstart.yaml
var quickstart string

func (a *app) up() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start the management plane and bring up a cluster",
		Long: `Start the embedded management plane, unless a management cluster is named, and wait until its clusters are ready.

With -f, apply those resources. With no file and no cluster yet, make "dev": one control-plane node and two workers on this machine.`,
		Args: cobra.NoArgs,
	}
	files, limited := filesFlag(cmd, false), timeoutFlag(cmd, 30*time.Minute)
	noCluster := cmd.Flags().Bool("no-cluster", false, "start only the management plane")
	wait := cmd.Flags().Bool("wait", true, "wait until the clusters are ready")
	cmd.MarkFlagsMutuallyExclusive("filename", "no-cluster")
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limited()
		defer cancel()
		started := time.Now()
		documents, err := a.upDocuments(*files, *noCluster)
		if err != nil {
			return err
		}
		if !a.flags.Named() {
			if err := a.startPlane(ctx, documents, len(*files) == 0); err != nil {
				return err
			}
		}
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		if *noCluster {
			a.say("The management plane is ready. `slipway kubeconfig --management` prints its kubeconfig.")
			return requireServer(to)
		}
		clusters, err := a.bringUp(ctx, to, documents, len(*files) == 0)
		if err != nil || !*wait {
			return err
		}
		return a.awaitUp(ctx, to, clusters, started)
	}
	return cmd
}

func (a *app) upDocuments(files []string, noCluster bool) ([]*manifest.Document, error) {
	namespace := ""
	if a.flags.Named() {
		to, err := a.flags.Connect()
		if err != nil {
			return nil, err
		}
		namespace = to.Namespace
	}
	if len(files) > 0 || noCluster {
		return a.readFiles(files, namespace)
	}
	reader := a.reader(namespace)
	reader.Read("the default cluster", strings.NewReader(quickstart))
	return reader.Result()
}

// bringUp applies the documents and returns the clusters to wait for. The default
// cluster is made only where there is none, so that a bare `up` never undoes an edit.
func (a *app) bringUp(ctx context.Context, to *target.Target, documents []*manifest.Document, isDefault bool) (clusters []metav1.Object, err error) {
	if err := requireServer(to); err != nil {
		return nil, err
	}
	if isDefault {
		scope := to.Namespace
		if to.Embedded {
			scope = a.flags.Namespace
		}
		existing, err := to.Clusters(scope).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i, cluster := range existing.Items {
			if cluster.DeletionTimestamp == nil && cluster.Status.Phase != v1.ClusterPaused {
				clusters = append(clusters, &existing.Items[i])
			}
		}
		if len(existing.Items) > 0 {
			return clusters, nil
		}
		if to.Embedded {
			if err := examine(ctx, doctor.Needs{Sandbox: true, Isolated: builtin.Isolated()}); err != nil {
				return nil, err
			}
		}
	}
	for _, d := range documents {
		if d.Object.GetKind() == "Cluster" {
			clusters = append(clusters, d.Object)
		}
	}
	return clusters, a.write(ctx, to, documents)
}

func (a *app) awaitUp(ctx context.Context, to *target.Target, clusters []metav1.Object, started time.Time) (failures error) {
	for _, c := range clusters {
		name := c.GetName()
		if err := a.awaitCluster(ctx, to, c.GetNamespace(), name); err != nil {
			failures = errors.Join(failures, fmt.Errorf("cluster %s: %w", name, err))
			continue
		}
		cluster, err := to.Clusters(c.GetNamespace()).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		facts := []string{"Kubernetes " + cluster.Status.Version}
		if nodes := cluster.Status.Nodes; nodes != nil {
			facts = append(facts, nodes.Summary+" nodes Ready")
		}
		a.say("Cluster %s is ready after %s: %s.", name, time.Since(started).Round(100*time.Millisecond).String(), conditions.List(facts, ", "))
		args, command := []string{"kubeconfig", name}, doctor.Command
		if c.GetNamespace() != to.Namespace || a.flags.Namespace != "" {
			args = append(args, "-n", c.GetNamespace())
		}
		if os.Getenv("SUDO_USER") != "" {
			command = doctor.WithSudo
		}
		a.say("  %s > %s.kubeconfig\n  %s --kubeconfig %s.kubeconfig get nodes", command(args...), name, kubectl(cluster.Status.Version), name)
	}
	return failures
}

// kubectl is the user's own, or else the release's.
func kubectl(version string) string {
	if _, err := exec.LookPath("kubectl"); err != nil {
		if cache, err := release.DefaultCache(); err == nil {
			if m, err := cache.Get(version, runtime.GOARCH); err == nil {
				return cache.Blobs().Path(m.Programs["kubectl"].SHA256)
			}
		}
	}
	return "kubectl"
}

// driverUses has a field for each place where a resource can name a machine driver.
type driverUses struct {
	Spec struct {
		v1.ClusterSpec
		Driver   string             `json:"driver"`
		Template v1.MachineTemplate `json:"template"`
	} `json:"spec"`
}

// usesSandbox also returns the version that the resource names, if any.
func usesSandbox(d *manifest.Document) (uses bool, version string) {
	var found driverUses
	if text, err := d.Defaulted.MarshalJSON(); err != nil || json.Unmarshal(text, &found) != nil {
		return false, ""
	}
	names := []string{found.Spec.Driver, found.Spec.Template.Spec.Driver}
	for _, config := range found.Spec.Machines() {
		names = append(names, config.Driver)
	}
	return slices.Contains(names, sandboxdriver.Name), found.Spec.Version
}

// site is this machine's state directory, cache and release source.
type site struct {
	plane  local.Plane
	cache  *release.Cache
	source release.Source
	// version is that of the plane's API server.
	version string
}

func findSite() (s site, err error) {
	if err := settings.CheckEnvironment(); err != nil {
		return s, exit.Usage(err)
	}
	if s.plane.Home, err = home.Find(); err != nil {
		return s, err
	}
	if s.cache, err = release.DefaultCache(); err != nil {
		return s, err
	}
	if s.source, err = release.ChooseSource("", true); err != nil {
		return s, exit.Usage(fmt.Errorf("SLIPWAY_RELEASE_SOURCE: %w", err))
	}
	state, err := s.plane.State()
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	s.version = cmp.Or(state.Version, settings.KubernetesVersion.Get(nil))
	return s, err
}

func (s site) needs(versions []string, hosts bool) doctor.Needs {
	needs := doctor.Needs{Dirs: []string{string(s.plane.Home), s.cache.Dir()}, Sandbox: hosts, Isolated: builtin.Isolated()}
	if slices.ContainsFunc(versions, func(version string) bool { _, err := s.cache.Get(version, runtime.GOARCH); return err != nil }) {
		needs.Programs = release.SystemPrograms(s.source)
	}
	return needs
}

func examine(ctx context.Context, needs doctor.Needs) error {
	if err := doctor.Refusal(doctor.Examine(ctx, needs)); err != nil {
		return fmt.Errorf("this machine is not ready:\n%w", err)
	}
	return nil
}

func (a *app) startPlane(ctx context.Context, documents []*manifest.Document, isDefault bool) error {
	s, err := findSite()
	if err != nil {
		return err
	}
	networks, _ := sandbox.Networks(s.plane.Home.Sandbox())
	versions, hosts := []string{s.version}, len(networks) > 0
	for _, d := range documents {
		// Whether a plane that exists gets the default cluster is known only once it runs.
		uses, text := usesSandbox(d)
		if _, err := s.plane.State(); !uses || isDefault && err == nil {
			continue
		}
		if version, err := release.NormalizeVersion(text); err == nil && !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
		hosts = true
	}
	if err := examine(ctx, s.needs(versions, hosts)); err != nil {
		return err
	}
	unlock, err := s.plane.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var own *release.Manifest
	for _, version := range slices.Backward(versions) {
		if own, err = a.pull(ctx, s.cache, s.source, version, runtime.GOARCH); err != nil {
			return err
		}
	}
	return a.steps.Run("Starting the management plane", func() error {
		// The plane runs a copy, so that the program may be moved or replaced.
		self, err := s.cache.AddAgent("/proc/self/exe", buildinfo.Version())
		if err != nil {
			return err
		}
		// The server runs in another directory.
		if err := os.Setenv("SLIPWAY_CACHE", s.cache.Dir()); err != nil {
			return err
		}
		blobs := s.cache.Blobs()
		return s.plane.Start(ctx, s.version, map[string]string{
			local.Server:            blobs.Path(self.SHA256),
			local.APIServer:         blobs.Path(own.Programs[local.APIServer].SHA256),
			local.ControllerManager: blobs.Path(own.Programs[local.ControllerManager].SHA256),
		}, func(what string) { a.steps.Detail("waiting for " + what) })
	})
}

// stoppedPlane reports whether there is an embedded plane that does not run.
func stoppedPlane() (home.Dir, bool) {
	dir, err := home.Find()
	if err != nil {
		return "", false
	}
	state, err := local.Plane{Home: dir}.State()
	return dir, err == nil && !state.Supervisor.Alive()
}
