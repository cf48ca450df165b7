package cli

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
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

	"slipway.dev/slipway/internal/agent"
	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/preview"
	"slipway.dev/slipway/internal/redact"
	"slipway.dev/slipway/internal/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// bundleLines is how much of each log a support bundle takes.
const bundleLines = 2000

// bundle is a support bundle that is being written. All that goes into it is masked.
type bundle struct {
	mu      sync.Mutex
	archive *tar.Writer
	secrets *redact.Set
	err     error
}

func (b *bundle) add(name, text string) {
	text = b.secrets.Whole(text)
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()})
	if err == nil {
		_, err = io.WriteString(b.archive, text)
	}
	b.err = cmp.Or(b.err, err)
}

// addValue writes the error in place of what could not be read, since a bundle is wanted most when things are broken.
func addValue[T any](b *bundle, name string, value T, err error) {
	var text strings.Builder
	if err = cmp.Or(err, output.Encode(&text, output.YAML, value)); err != nil {
		b.add(name+".error", err.Error()+"\n")
	} else {
		b.add(name+".yaml", text.String())
	}
}

func (a *app) supportBundle() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "support-bundle NAME [FILE]",
		Short: "Collect a cluster's resources, events and node logs in one archive, without secrets",
		Args:  cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeCluster,
	}
	limited := timeoutFlag(cmd, 10*time.Minute)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := a.findCluster(ctx, args[0])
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
		b := &bundle{archive: tar.NewWriter(zipped), secrets: a.knownSecrets(ctx, to, cluster.Name)}
		_ = a.steps.Run("Collecting", func() error {
			var report strings.Builder
			showReport(&report, cluster.Name, why.Explain(ctx, parts, agents(ctx, to), b.secrets))
			b.add("why.txt", report.String())
			b.addResources(ctx, to, cluster)
			b.addMachines(ctx, to, parts.Machines)
			return nil
		})
		if err := errors.Join(context.Cause(ctx), b.err, b.archive.Close(), zipped.Close(), file.Close()); err != nil {
			return errors.Join(err, os.Remove(name))
		}
		a.say("%s", name)
		return nil
	}
	return cmd
}

func (b *bundle) addResources(ctx context.Context, to *target.Target, cluster *v1.Cluster) {
	own := map[string]bool{}
	for _, kind := range slices.Compact(slices.Sorted(maps.Values(kindWords))) {
		options := metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster.Name}
		switch kind {
		case "Cluster":
			options = metav1.ListOptions{FieldSelector: "metadata.name=" + cluster.Name}
		case "Setting":
			options = metav1.ListOptions{}
		}
		list, err := resourceOf(to, named(kind, cluster.Namespace, "")).List(ctx, options)
		var items []map[string]string
		for _, item := range cmp.Or(list, &unstructured.UnstructuredList{}).Items {
			own[item.GetName()], items = true, append(items, preview.Masked(&item))
		}
		addValue(b, "resources/"+strings.ToLower(kind)+"s", items, err)
	}
	var lines []string
	events, err := to.Kube.CoreV1().Events(cluster.Namespace).List(ctx, metav1.ListOptions{})
	for _, e := range cmp.Or(events, &corev1.EventList{}).Items {
		if own[e.InvolvedObject.Name] || strings.HasPrefix(e.InvolvedObject.Name, cluster.Name+"-") {
			lines = append(lines, fmt.Sprintf("%s %s %s: %s (%d times)", e.LastTimestamp.UTC().Format(time.RFC3339), e.InvolvedObject.Name, e.Reason, e.Message, e.Count))
		}
	}
	slices.Sort(lines)
	addValue(b, "events", lines, err)
}

func (b *bundle) addMachines(ctx context.Context, to *target.Target, machines []v1.Machine) {
	reach := agents(ctx, to)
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
			if addValue(b, "machines/"+m.Name+"/status", status, err); err != nil {
				return nil
			}
			for _, process := range append(status.Processes, agentapi.ProcessStatus{Name: agent.LogName}) {
				// A node names its processes, and must not name a path.
				name := "machines/" + m.Name + "/" + path.Base(process.Name) + ".log"
				log, err := node.Logs(ctx, process.Name, bundleLines)
				if err != nil {
					name, log = name+".error", err.Error()+"\n"
				}
				b.add(name, log)
			}
			return nil
		})
	}
	_ = group.Wait()
}
