package agent

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

// blobLabel says which archive an image came from, so that containerd itself is the record of what is loaded.
const blobLabel = "slipway.dev/blob"

var errSuperseded = errors.New("a newer plan has come")

func (a *Agent) ctr(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(a.binDir(), "ctr"),
		append([]string{"--address", agentapi.ContainerdSocket, "--namespace", "k8s.io", "images"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("ctr images %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(output), nil
}

func (a *Agent) loadImages(ctx context.Context, plan *agentapi.NodeConfig, hash string) error {
	if len(plan.Images) == 0 {
		return nil
	}
	// A containerd that does not come up is reported as a process.
	for !slices.ContainsFunc(a.supervisor.Status(), func(p agentapi.ProcessStatus) bool { return p.Name == "containerd" && p.Healthy }) {
		if _, now := a.current(); now != hash || ctx.Err() != nil {
			return errSuperseded
		}
		time.Sleep(poll)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	listing, err := a.ctr(ctx, nil, "list")
	if err != nil {
		return err
	}
	rows := strings.Split(listing, "\n")
	lacking := map[string][]agentapi.Image{}
	for _, image := range plan.Images {
		label := blobLabel + "=" + image.SHA256
		if !slices.ContainsFunc(rows, func(row string) bool { return strings.HasPrefix(row, image.Name+" ") && strings.Contains(row, label) }) {
			lacking[image.SHA256] = append(lacking[image.SHA256], image)
		}
	}
	var loads errgroup.Group
	for digest, images := range lacking {
		// Two imports of one archive at once would both try to create its name.
		loads.Go(func() (err error) {
			for _, image := range images {
				err = errors.Join(err, a.loadSystemImage(ctx, image, blobLabel+"="+digest))
			}
			return err
		})
	}
	if err := loads.Wait(); err != nil {
		return err
	}
	return a.preload(ctx)
}

func (a *Agent) preload(ctx context.Context) error {
	marker := filepath.Join(a.options.DataDir, "preloaded")
	entries, _ := os.ReadDir(agentapi.PreloadDir)
	if _, err := os.Stat(marker); err == nil || len(entries) == 0 {
		return nil
	}
	r, w := io.Pipe()
	defer func() { _ = r.Close() }()
	go func() {
		archive := tar.NewWriter(w)
		w.CloseWithError(errors.Join(archive.AddFS(os.DirFS(agentapi.PreloadDir)), archive.Close()))
	}()
	if err := a.LoadImage(ctx, r); err != nil {
		return err
	}
	return errors.Join(atomicfile.Write(marker, nil, 0o600), os.RemoveAll(agentapi.PreloadDir))
}

func (a *Agent) loadSystemImage(ctx context.Context, image agentapi.Image, label string) error {
	archive, _ := a.blobPath(image.SHA256)
	index, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(archive) })
	if err != nil {
		return fmt.Errorf("read the archive of %s: %w", image.Name, err)
	}
	if len(index) != 1 || len(index[0].RepoTags) == 0 {
		return fmt.Errorf("the archive of %s does not hold one named image", image.Name)
	}
	if _, err := a.ctr(ctx, nil, "import", archive); err != nil {
		return err
	}
	if own := index[0].RepoTags[0]; own != image.Name {
		if _, err := a.ctr(ctx, nil, "tag", "--force", own, image.Name); err != nil {
			return err
		}
	}
	// No registry has the image, so the kubelet must not collect it.
	_, err = a.ctr(ctx, nil, "label", image.Name, label, "io.cri-containerd.pinned=pinned")
	return err
}

// LoadImage implements agentapi.Agent.
func (a *Agent) LoadImage(ctx context.Context, archive io.Reader) error {
	_, err := a.ctr(ctx, archive, "import", "-")
	return err
}
