package troubleshoot

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/node/agent"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/redact"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/support"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

// bundleLines is how much of each log a support bundle takes.
const bundleLines = 2000

// bundle is a support bundle that is being written. All that goes into it is masked.
type bundle struct {
	mu      sync.Mutex
	archive *tar.Writer
	secrets *redact.Set
	filter  support.Filter
	err     error
}

// addText adds a log, a report or an error, any of which may repeat what is left out of the resources.
func (b *bundle) addText(name, text string) { b.add(name, b.mask(text)) }

func (b *bundle) mask(text string) string { return b.filter.Mask(b.secrets.Whole(text)) }

func (b *bundle) add(name, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()})
	if err == nil {
		_, err = io.WriteString(b.archive, text)
	}
	b.err = cmp.Or(b.err, err)
}

// addValue writes the error in place of what could not be read, since a bundle is wanted most when things are broken.
func addValue[T []string | []map[string]string | map[string]string](b *bundle, name string, value T, err error) {
	var text strings.Builder
	if err = cmp.Or(err, output.Encode(&text, output.YAML, value)); err != nil {
		b.addText(name+".error", err.Error()+"\n")
	} else {
		b.add(name+".yaml", text.String())
	}
}

// withoutSecrets masks each value before it is encoded, which may fold or escape it.
func (b *bundle) withoutSecrets(values map[string]string) map[string]string {
	for path, value := range values {
		values[path] = b.secrets.Whole(value)
	}
	return values
}

func (c commands) supportBundle() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "support-bundle NAME [FILE]",
		Short: "Collect a cluster's resources, events and node logs in one archive, without secrets",
		Long: "Collect a cluster's resources, events and node logs in one archive. It leaves out Secrets, file contents, patches, variables, " +
			"chart values, manifests, driver configs and the values of flags, and masks them where a log repeats them.",
		Args: cobra.RangeArgs(1, 2), ValidArgsFunction: c.flags.CompleteCluster,
	}
	limited := await.TimeoutFlag(cmd, 10*time.Minute)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := c.flags.FindCluster(ctx, args[0])
		if err != nil {
			return err
		}
		parts, err := why.Read(ctx, to.Client, cluster)
		if err != nil {
			return err
		}
		name := append(args, fmt.Sprintf("%s-support-%s.tar.gz", cluster.Name, time.Now().UTC().Format("20060102-150405")))[1]
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		zipped := gzip.NewWriter(file)
		b := &bundle{archive: tar.NewWriter(zipped), secrets: c.knownSecrets(ctx, to, cluster.Name)}
		_ = c.ui.Steps.Run("Collecting", func() error {
			resources := b.readResources(ctx, to, cluster)
			var report strings.Builder
			showReport(&report, cluster.Name, why.Explain(ctx, parts, to.Agents(ctx), b.secrets))
			b.addText("why.txt", report.String())
			b.addResources(resources)
			b.addEvents(ctx, to, cluster, resources)
			b.addMachines(ctx, to, parts.Machines)
			return nil
		})
		if err := errors.Join(context.Cause(ctx), b.err, b.archive.Close(), zipped.Close(), file.Close()); err != nil {
			return errors.Join(err, os.Remove(name))
		}
		c.ui.Say("%s", name)
		return nil
	}
	return cmd
}

// listing is a cluster's resources of one kind, or why they could not be read.
type listing struct {
	kind  string
	items []unstructured.Unstructured
	err   error
}

// readResources also has the filter learn all that is to be left out, before any text is written.
func (b *bundle) readResources(ctx context.Context, to *target.Target, cluster *v1.Cluster) (all []listing) {
	for _, kind := range slices.Compact(slices.Sorted(maps.Values(target.Kinds))) {
		options := metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster.Name}
		switch kind {
		case "Cluster":
			options = metav1.ListOptions{FieldSelector: "metadata.name=" + cluster.Name}
		case "Setting":
			options = metav1.ListOptions{}
		}
		list, err := service.Resource(to.Client, kind, cluster.Namespace).List(ctx, options)
		all = append(all, listing{kind, cmp.Or(list, &unstructured.UnstructuredList{}).Items, err})
		for _, item := range all[len(all)-1].items {
			b.filter.Learn(&item)
		}
	}
	// The spec is known even if the list above has failed.
	if content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(cluster); err == nil {
		b.filter.Learn(&unstructured.Unstructured{Object: content})
	}
	// Not everyone may read the state, and its loss may be the problem that is being reported.
	if state, err := store.New(to.Kube.CoreV1()).Load(ctx, cluster.Namespace, cluster.Name); err == nil {
		for _, spec := range []*store.Spec{state.Applied, state.Attempt} {
			if spec != nil {
				b.filter.LearnConfiguration(spec.Config)
			}
		}
	}
	return all
}

func (b *bundle) addResources(resources []listing) {
	for _, list := range resources {
		var items []map[string]string
		for _, item := range list.items {
			items = append(items, b.withoutSecrets(b.filter.Describe(&item)))
		}
		addValue(b, "resources/"+strings.ToLower(list.kind)+"s", items, list.err)
	}
}

// addEvents adds the events of the cluster's resources, and of machines that its groups have had. Another cluster's may quote that cluster's spec.
func (b *bundle) addEvents(ctx context.Context, to *target.Target, cluster *v1.Cluster, resources []listing) {
	own := map[string]bool{}
	var groups []string
	for _, list := range resources {
		for _, item := range list.items {
			own[list.kind+"/"+item.GetName()] = true
			if slices.Contains(service.GroupKinds, list.kind) {
				groups = append(groups, item.GetName()+"-")
			}
		}
	}
	var lines []string
	events, err := to.Kube.CoreV1().Events(cluster.Namespace).List(ctx, metav1.ListOptions{})
	for _, e := range cmp.Or(events, &corev1.EventList{}).Items {
		about := e.InvolvedObject
		ofGroup := strings.HasPrefix(about.Kind, "Machine") && slices.ContainsFunc(groups, func(prefix string) bool { return strings.HasPrefix(about.Name, prefix) })
		if own[about.Kind+"/"+about.Name] || ofGroup {
			lines = append(lines, fmt.Sprintf("%s %s %s: %s (%d times)", e.LastTimestamp.UTC().Format(time.RFC3339), about.Name, e.Reason, b.mask(e.Message), e.Count))
		}
	}
	slices.Sort(lines)
	addValue(b, "events", lines, err)
}

func (b *bundle) addMachines(ctx context.Context, to *target.Target, machines []v1.Machine) {
	reach := to.Agents(ctx)
	var group errgroup.Group
	group.SetLimit(8)
	for _, m := range machines {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			var status agentapi.Status
			node, err := reach(&m)
			if err == nil {
				status, err = node.Status(ctx)
			}
			// These are derived from the content of the node's files.
			status.Identities = nil
			encoded, encodeErr := json.Marshal(status)
			err = cmp.Or(err, encodeErr)
			addValue(b, "machines/"+m.Name+"/status", b.withoutSecrets(b.filter.DescribeStatus(encoded)), err)
			if err != nil {
				return nil
			}
			for _, process := range append(status.Processes, agentapi.ProcessStatus{Name: agent.LogName}) {
				// The name comes from the node, so it must not be trusted as a path.
				name := "machines/" + m.Name + "/" + path.Base(process.Name) + ".log"
				log, err := node.Logs(ctx, process.Name, bundleLines)
				if err != nil {
					name, log = name+".error", err.Error()+"\n"
				}
				b.addText(name, log)
			}
			return nil
		})
	}
	_ = group.Wait()
}

// knownSecrets returns the values of Slipway's Secrets in a namespace, as far as they may be read.
func (c commands) knownSecrets(ctx context.Context, to *target.Target, cluster string) *redact.Set {
	known, err := service.KnownSecrets(ctx, to.Client, to.Namespace, cluster)
	if err != nil {
		c.ui.Tell("The Secrets cannot be read, so only what looks like a credential is masked: %s", err.Error())
	}
	return known
}
