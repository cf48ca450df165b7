package access

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/server/api"
	"slipway.dev/slipway/internal/service"
)

func (c commands) webUI() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Open the web UI, with your own permissions",
		Long:  "Serve the web UI on this machine until it is interrupted, and print a link that works once. The UI acts with your kubeconfig.",
		Args:  cobra.NoArgs,
	}
	port := cmd.Flags().Int("port", 0, "the port of 127.0.0.1 to serve on (default a free one)")
	open := cmd.Flags().Bool("open", true, "open the link in a browser, if this is a terminal and you are not root")
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx := cmd.Context()
		to, err := c.flags.Connect()
		if err == nil {
			err = service.Installed(to.Client)
		}
		if err != nil {
			return err
		}
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(*port)))
		if err != nil {
			return fmt.Errorf("--port: %w", err)
		}
		handler, code := api.NewLocal(api.Options{Client: to.Client, Audit: io.Discard, Agents: to.Service().Agents}, to.Namespace)
		// Browsers do not send a URL's fragment, so the code appears in no log.
		link := fmt.Sprintf("http://%s/#code=%s", listener.Addr(), code)
		c.ui.Tell("Open this link; it works once. Ctrl-C ends the UI.")
		c.ui.Say("%s", link)
		if *open && c.ui.Attended() && os.Geteuid() != 0 {
			defer browse(link)()
		}
		return handler.Serve(ctx, listener)
	}
	return cmd
}

// browse opens a link through a private file, since anyone can read a process's arguments. It returns a function that removes the file.
func browse(link string) (remove func()) {
	dir, err := os.MkdirTemp("", "slipway-ui-")
	if err != nil {
		return func() {}
	}
	page := filepath.Join(dir, "open.html")
	binary := "xdg-open"
	if runtime.GOOS == "darwin" {
		binary = "open"
	}
	opener := exec.Command(binary, page)
	err = os.WriteFile(page, fmt.Appendf(nil, `<!doctype html><meta http-equiv="refresh" content="0;url=%s">`, link), 0o600)
	if err == nil && opener.Start() == nil {
		go func() { _ = opener.Wait() }()
	}
	return func() { _ = os.RemoveAll(dir) }
}
