package machines

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) image() *cobra.Command {
	load := &cobra.Command{
		Use:   "load NAME FILE.tar",
		Short: "Load an image archive, as `docker save` writes it, on every node of a cluster",
		Long:  "Load an image archive, in Docker's or the OCI layout and compressed by gzip or not, on every node that the cluster has now.",
		Args:  cobra.ExactArgs(2), ValidArgsFunction: c.flags.CompleteCluster,
	}
	limited := await.TimeoutFlag(load, 30*time.Minute)
	load.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		if err := withArchive(args[1], checkArchive); err != nil {
			return exit.Usage(fmt.Errorf("%s: %w", args[1], err))
		}
		to, cluster, err := c.flags.FindCluster(ctx, args[0])
		if err != nil {
			return err
		}
		return c.loadImage(ctx, to, cluster, args[1])
	}
	cmd := &cobra.Command{Use: "image", Short: "Put container images on a cluster's nodes"}
	cmd.AddCommand(load)
	return cmd
}

func withArchive(name string, use func(io.Reader) error) error {
	file, err := os.Open(name)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	buffered := bufio.NewReader(file)
	if magic, _ := buffered.Peek(2); string(magic) != "\x1f\x8b" {
		return use(buffered)
	}
	unzipped, err := gzip.NewReader(buffered)
	if err != nil {
		return err
	}
	return use(unzipped)
}

// checkArchive reads to the end, so that no node receives a truncated archive.
func checkArchive(content io.Reader) error {
	indexed := false
	for entries := tar.NewReader(content); ; {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF) && indexed:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("not an image archive: it has no manifest.json or index.json")
		case err != nil:
			return fmt.Errorf("not a whole tar archive: %w", err)
		}
		indexed = indexed || path.Clean(header.Name) == "manifest.json" || path.Clean(header.Name) == "index.json"
	}
}

func (c commands) loadImage(ctx context.Context, to *target.Target, cluster *v1.Cluster, archive string) error {
	machines, err := to.Machines(cluster.Namespace).List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster.Name})
	if err != nil {
		return err
	}
	reach := to.Agents(ctx)
	var nodes []*v1.Machine
	for i, m := range machines.Items {
		if m.Status.NodeRef != nil && m.DeletionTimestamp == nil {
			nodes = append(nodes, &machines.Items[i])
		}
	}
	if len(nodes) == 0 {
		return fmt.Errorf("cluster %s has no machine that has joined", cluster.Name)
	}
	failures := make([]error, len(nodes))
	return c.ui.Steps.Run(fmt.Sprintf("Loading %s on %d nodes", archive, len(nodes)), func() error {
		var group errgroup.Group
		group.SetLimit(8)
		for i, m := range nodes {
			group.Go(func() error {
				node, err := reach(m)
				if err == nil {
					err = withArchive(archive, func(content io.Reader) error { return node.LoadImage(ctx, content) })
				}
				if err != nil {
					failures[i] = fmt.Errorf("machine %s: %w", m.Name, err)
				}
				return nil
			})
		}
		return errors.Join(group.Wait(), errors.Join(failures...))
	})
}
