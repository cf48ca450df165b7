package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/security/dialpolicy"
	"slipway.dev/slipway/internal/security/hostkey"
	"slipway.dev/slipway/internal/security/sshkey"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	loginTimeout = 15 * time.Second
	// A keepalive is sent this often. A connection is closed if it does not answer, or has been unused for idleTimeout.
	keepAlive   = 15 * time.Second
	idleTimeout = 10 * time.Minute
)

// connections keeps one connection per Host.
type connections struct {
	life context.Context
	mu   sync.Mutex
	open map[string]*connection
}

type connection struct {
	*ssh.Client
	// version identifies the Host spec that the connection was opened with.
	version  string
	used     time.Time
	sessions int
}

func newConnections(ctx context.Context) *connections {
	return &connections{life: ctx, open: map[string]*connection{}}
}

func identity(host *v1.Host) (key, version string) {
	return host.Namespace + "/" + host.Name, fmt.Sprint(host.UID, host.Generation)
}

func (c *connections) get(host *v1.Host) *ssh.Client {
	key, version := identity(host)
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn := c.open[key]; conn != nil && conn.version == version {
		conn.used = time.Now()
		return conn.Client
	}
	return nil
}

// use keeps a Host's connection from counting as idle. The returned function closes the session and ends that.
func (c *connections) use(host *v1.Host, session *ssh.Session) (end func()) {
	key, _ := identity(host)
	c.mu.Lock()
	defer c.mu.Unlock()
	conn := cmp.Or(c.open[key], &connection{})
	conn.sessions++
	return sync.OnceFunc(func() {
		_ = session.Close()
		c.mu.Lock()
		defer c.mu.Unlock()
		conn.sessions--
		conn.used = time.Now()
	})
}

func (c *connections) drop(host *v1.Host) {
	key, _ := identity(host)
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn := c.open[key]; conn != nil {
		_ = conn.Close()
		delete(c.open, key)
	}
}

// keep monitors a connection until it ends, and then also closes the bastion's connection, if any.
// It returns the connection to use, which is a different one if another call has opened one meanwhile.
func (c *connections) keep(host *v1.Host, client, bastion *ssh.Client) *ssh.Client {
	key, version := identity(host)
	conn := &connection{Client: client, version: version, used: time.Now()}
	ctx, end := context.WithCancel(c.life)
	c.mu.Lock()
	kept := c.open[key]
	if kept != nil && kept.version == version {
		end()
	} else {
		c.open[key], kept = conn, conn
	}
	c.mu.Unlock()
	go func() {
		_ = client.Wait()
		end()
	}()
	context.AfterFunc(ctx, func() {
		if bastion != nil {
			_ = bastion.Close()
		}
		_ = client.Close()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.open[key] == conn {
			delete(c.open, key)
		}
	})
	go func() {
		defer end()
		for tick, idle := time.Tick(keepAlive), false; !idle; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			silent := time.AfterFunc(2*keepAlive, end)
			_, _, _ = client.SendRequest("keepalive@openssh.com", true, nil)
			silent.Stop()
			c.mu.Lock()
			idle = conn.sessions == 0 && time.Since(conn.used) > idleTimeout
			c.mu.Unlock()
		}
	}()
	return kept.Client
}

func (d *driver) connect(ctx context.Context, host *v1.Host) (client *ssh.Client, err error) {
	if client = d.conns.get(host); client != nil {
		return client, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*loginTimeout)
	defer cancel()
	dial := (&net.Dialer{Timeout: loginTimeout, Control: dialpolicy.Control}).DialContext
	var bastion *ssh.Client
	if login := host.Spec.Bastion; login != nil {
		if bastion, err = d.login(ctx, host, *login, "spec.bastion", annotationBastionKey, dial); err != nil {
			return nil, fmt.Errorf("host %s: its bastion: %w", host.Name, err)
		}
		dial = bastion.DialContext
	}
	if client, err = d.login(ctx, host, host.Spec.SSHLogin, "spec", annotationHostKey, dial); err != nil {
		if bastion != nil {
			_ = bastion.Close()
		}
		return nil, fmt.Errorf("host %s: %w", host.Name, err)
	}
	return d.conns.keep(host, client, bastion), nil
}

// login verifies the server's key before it authenticates, and records that key on the Host before anything is run there.
func (d *driver) login(
	ctx context.Context, host *v1.Host, login v1.SSHLogin, field, keyAnnotation string, dial func(context.Context, string, string) (net.Conn, error),
) (*ssh.Client, error) {
	secret := cmp.Or(login.CredentialSecret, host.Spec.CredentialSecret)
	signers, err := d.signers(ctx, host.Namespace, secret)
	if err != nil {
		return nil, err
	}
	known, offered := cmp.Or(login.HostKey, host.Annotations[keyAnnotation]), ssh.PublicKey(nil)
	config := &ssh.ClientConfig{User: login.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(signers...)}, HostKeyAlgorithms: hostkey.Algorithms(known)}
	config.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if known == "" && !login.TrustFirstHostKey {
			return unknownKey(host, field, key)
		}
		if known != "" && hostkey.Fingerprint(known) != ssh.FingerprintSHA256(key) {
			return fmt.Errorf("it offers the host key %s, and %s is expected; if it was reinstalled, accept the new one by setting %s.hostKey to that fingerprint",
				ssh.FingerprintSHA256(key), hostkey.Fingerprint(known), field)
		}
		offered = key
		return nil
	}
	address := hostkey.Address(login)
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("reach %s: %w", address, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	transport, channels, requests, err := ssh.NewClientConn(conn, address, config)
	stop()
	if err != nil && offered != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("SSH login as %q refused; check Secret %q or %s.user: %w", login.User, secret, field, err)
	} else if err != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	client := ssh.NewClient(transport, channels, requests)
	if text := hostkey.Text(offered); host.Annotations[keyAnnotation] != text {
		if err := d.annotate(ctx, host, map[string]string{keyAnnotation: text}); err != nil {
			return nil, errors.Join(err, client.Close())
		}
	}
	return client, nil
}

// unknownKey is the error for a server whose host key nobody has confirmed.
func unknownKey(host *v1.Host, field string, offered ssh.PublicKey) error {
	fingerprint := ssh.FingerprintSHA256(offered)
	patch := fmt.Sprintf(`{"hostKey":%q}`, fingerprint)
	for _, name := range slices.Backward(strings.Split(field, ".")) {
		patch = fmt.Sprintf(`{%q:%s}`, name, patch)
	}
	return fmt.Errorf("%s.hostKey is not set, so Slipway does not log in. It offers the %s key %s; "+
		"if that is its key, run `kubectl -n %s patch hosts.slipway.dev %s --type merge -p '%s'`",
		field, offered.Type(), fingerprint, host.Namespace, host.Name, patch)
}

// RecordedKeys returns the host keys of a Host and of its bastion, as recorded at the last login. Either may be empty.
func RecordedKeys(host *v1.Host) (own, bastion string) {
	return host.Annotations[annotationHostKey], host.Annotations[annotationBastionKey]
}

func (d *driver) signers(ctx context.Context, namespace, name string) ([]ssh.Signer, error) {
	if name == "" {
		return nil, errors.New("spec.credentialSecret names no key")
	}
	secret, err := d.api.Kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && secret.Type != v1.SecretTypeSSH {
		return nil, fmt.Errorf("there is no Secret %q of type %s in namespace %s", name, v1.SecretTypeSSH, namespace)
	}
	if err != nil {
		return nil, err
	}
	signer, err := sshkey.Signer(secret.Data)
	if err != nil {
		return nil, fmt.Errorf("the Secret %q: %w", name, err)
	}
	if first, err := ssh.ParsePrivateKey(secret.Data[keyFirst]); err == nil {
		return []ssh.Signer{signer, first}, nil
	}
	return []ssh.Signer{signer}, nil
}
