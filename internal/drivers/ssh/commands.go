package ssh

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// maxOutput bounds what is kept of a command's output.
const maxOutput = 4 << 20

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// asRoot returns the command line that runs a script as root. Variable input must be passed in args, never in the script.
func asRoot(host *v1.Host, script string, args ...string) string {
	words := []string{"sh", "-c", quote("PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin\n" + script), "slipway"}
	if host.Spec.User != "root" {
		words = append([]string{"sudo", "-n"}, words...)
	}
	for _, arg := range args {
		words = append(words, quote(arg))
	}
	return strings.Join(words, " ")
}

type capped struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (c *capped) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text.Write(p[:min(len(p), maxOutput-c.text.Len())])
	return len(p), nil
}

func (c *capped) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.TrimSpace(c.text.String())
}

// session opens a session. If a reused connection turns out to be dead, it retries on a new one.
func (d *driver) session(ctx context.Context, host *v1.Host) (*ssh.Session, error) {
	kept := d.conns.get(host) != nil
	session, err := d.trySession(ctx, host)
	if err != nil && kept && ctx.Err() == nil {
		return d.trySession(ctx, host)
	}
	return session, err
}

func (d *driver) trySession(ctx context.Context, host *v1.Host) (*ssh.Session, error) {
	client, err := d.connect(ctx, host)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { d.conns.drop(host) })()
	session, err := client.NewSession()
	if err != nil {
		d.conns.drop(host)
		return nil, fmt.Errorf("host %s: open a session: %w", host.Name, err)
	}
	return session, nil
}

func (d *driver) run(ctx context.Context, host *v1.Host, command string, stdin io.Reader) (string, error) {
	session, err := d.session(ctx, host)
	if err != nil {
		return "", err
	}
	defer d.conns.use(host, session)()
	defer context.AfterFunc(ctx, func() { _ = session.Close() })()
	var stdout, stderr capped
	session.Stdin, session.Stdout, session.Stderr = stdin, &stdout, &stderr
	if err := session.Run(command); err != nil {
		return "", fmt.Errorf("host %s: as %s: %w: %.1000s", host.Name, host.Spec.User, err, stderr.String())
	}
	return stdout.String(), nil
}
