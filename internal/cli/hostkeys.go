package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	sshdriver "slipway.dev/slipway/internal/drivers/ssh"
	"slipway.dev/slipway/internal/security/hostkey"
	"slipway.dev/slipway/internal/security/sshkey"
	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// parallelProbes is below the ten connections that OpenSSH lets log in at once, as a bastion must.
const parallelProbes = 8

// knownHostsFlag adds --known-hosts, and returns what reads the files.
func knownHostsFlag(cmd *cobra.Command) func() (*hostkey.Known, error) {
	given := cmd.Flags().StringArray("known-hosts", nil, "a file with the SSH keys of Hosts; may be repeated (default ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts)")
	return func() (*hostkey.Known, error) {
		files := *given
		if len(files) == 0 {
			files = hostkey.DefaultFiles()
		}
		known, err := hostkey.Load(files...)
		return known, exit.Usage(err)
	}
}

// hostKeyFlags adds the flags about SSH host keys, and returns what gives each Host among the documents its key.
func (a *app) hostKeyFlags(cmd *cobra.Command) func(context.Context, *target.Target, []*manifest.Document) error {
	loadKnown := knownHostsFlag(cmd)
	acceptNew := cmd.Flags().Bool("accept-new-host-keys", false, "trust the SSH key that a Host offers first if known_hosts has none for it")
	return func(ctx context.Context, to *target.Target, documents []*manifest.Document) error {
		bastions, hosts, err := sshServers(ctx, to, documents)
		if err != nil || len(hosts) == 0 {
			return err
		}
		known, err := loadKnown()
		if err != nil {
			return err
		}
		verifier := hostKeyVerifier{known: known, acceptNew: *acceptNew, tell: a.tell, to: to, documents: documents, accepted: map[string]bool{}}
		if a.person() != nil {
			verifier.ask = func(question string) error { return a.confirm(ctx, false, question) }
		}
		// A Host is reached through its bastion, whose key must be settled by then.
		for _, servers := range [][]*sshServer{bastions, hosts} {
			if err := verifier.verifyAll(ctx, servers); err != nil {
				return exit.Usage(fmt.Errorf("%w\nnothing was applied", err))
			}
		}
		return nil
	}
}

// sshServer is a Host in a document, or its bastion.
type sshServer struct {
	v1.SSHLogin
	document *manifest.Document
	// path is where the login is in the document.
	path []string
	via  *sshServer
	// stored is the login of the Host that exists, and pinned the key that the management server has seen there.
	stored v1.SSHLogin
	pinned string

	offered     ssh.PublicKey
	unreachable error
}

func sshServers(ctx context.Context, to *target.Target, documents []*manifest.Document) (bastions, hosts []*sshServer, err error) {
	for _, d := range documents {
		if d.Object.GetKind() != "Host" {
			continue
		}
		var host v1.Host
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(d.Defaulted.Object, &host); err != nil {
			return nil, nil, err
		}
		stored, err := to.Hosts(d.Object.GetNamespace()).Get(ctx, host.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			stored = &v1.Host{}
		} else if err != nil {
			return nil, nil, err
		}
		hostPin, bastionPin := sshdriver.PinnedKeys(stored)
		server := &sshServer{SSHLogin: host.Spec.SSHLogin, document: d, path: []string{"spec"}, stored: stored.Spec.SSHLogin, pinned: hostPin}
		if login := host.Spec.Bastion; login != nil {
			login.CredentialSecret = cmp.Or(login.CredentialSecret, host.Spec.CredentialSecret)
			server.via = &sshServer{SSHLogin: *login, document: d, path: []string{"spec", "bastion"}, pinned: bastionPin}
			if stored.Spec.Bastion != nil {
				server.via.stored = *stored.Spec.Bastion
			}
			bastions = append(bastions, server.via)
		}
		hosts = append(hosts, server)
	}
	for _, server := range slices.Concat(bastions, hosts) {
		// What the file says replaces what an earlier apply has filled in.
		path := append(slices.Clone(server.path), "trustFirstHostKey")
		if _, given, _ := unstructured.NestedBool(server.document.Object.Object, path...); given {
			server.stored.TrustFirstHostKey = false
		}
	}
	return bastions, hosts, nil
}

func (s *sshServer) address() string { return hostkey.Address(s.SSHLogin) }

// trusted returns the key that the management server will insist on, if there is one yet.
func (s *sshServer) trusted() string { return cmp.Or(s.HostKey, s.stored.HostKey, s.pinned) }

func (s *sshServer) setHostKey(key string) error {
	s.HostKey = key
	path := append(slices.Clone(s.path), "hostKey")
	return errors.Join(unstructured.SetNestedField(s.document.Object.Object, key, path...), unstructured.SetNestedField(s.document.Defaulted.Object, key, path...))
}

func (s *sshServer) trustFirstHostKey() error {
	path := append(slices.Clone(s.path), "trustFirstHostKey")
	return errors.Join(unstructured.SetNestedField(s.document.Object.Object, true, path...), unstructured.SetNestedField(s.document.Defaulted.Object, true, path...))
}

// keepStored gives the document what an earlier apply has filled in, which an apply without those fields would take away.
func (s *sshServer) keepStored() error {
	switch {
	case s.HostKey != "":
		return nil
	case s.stored.HostKey != "":
		return s.setHostKey(s.stored.HostKey)
	case s.stored.TrustFirstHostKey:
		return s.trustFirstHostKey()
	}
	return nil
}

// keepHostKeys makes the documents what an apply would store for the Hosts that exist, and dials nothing.
func keepHostKeys(ctx context.Context, to *target.Target, documents []*manifest.Document) error {
	bastions, hosts, err := sshServers(ctx, to, documents)
	for _, server := range slices.Concat(bastions, hosts) {
		err = errors.Join(err, server.keepStored())
	}
	return err
}

// hostKeyVerifier settles the keys of servers from known_hosts, the servers themselves and the user.
type hostKeyVerifier struct {
	known     *hostkey.Known
	acceptNew bool
	// ask is nil if there is no terminal.
	ask       func(question string) error
	tell      func(format string, args ...string)
	to        *target.Target
	documents []*manifest.Document
	// accepted has the unknown keys that have been accepted, so that a bastion is asked about once.
	accepted map[string]bool
}

func (v hostKeyVerifier) verifyAll(ctx context.Context, servers []*sshServer) (problems error) {
	var probes errgroup.Group
	probes.SetLimit(parallelProbes)
	for _, server := range servers {
		canSettle := v.known.Covers(server.address()) || v.acceptNew || v.ask != nil
		if server.trusted() == "" && canSettle {
			probes.Go(func() error {
				server.offered, server.unreachable = v.probe(ctx, server)
				return ctx.Err()
			})
		}
	}
	if err := probes.Wait(); err != nil {
		return err
	}
	for _, server := range servers {
		if err := v.verify(server); err != nil {
			field := strings.Join(server.path, ".") + ".hostKey"
			problems = errors.Join(problems, fmt.Errorf("%s: %s: %s: %s: %w", server.document.File, server.document, field, server.address(), err))
		}
	}
	return problems
}

func (v hostKeyVerifier) probe(ctx context.Context, server *sshServer) (ssh.PublicKey, error) {
	var bastion *hostkey.Bastion
	if via := server.via; via != nil {
		signer, err := v.signer(ctx, server.document.Object.GetNamespace(), via.CredentialSecret)
		if err != nil {
			return nil, fmt.Errorf("the key for its bastion: %w", err)
		}
		bastion = &hostkey.Bastion{SSHLogin: via.SSHLogin, Signer: signer}
		bastion.HostKey = via.trusted()
	}
	return hostkey.Offered(ctx, server.address(), v.known.Algorithms(server.address()), bastion)
}

// signer reads the key in a Secret that is among the documents, or else stored.
func (v hostKeyVerifier) signer(ctx context.Context, namespace, name string) (ssh.Signer, error) {
	for _, d := range v.documents {
		if d.Object.GetKind() != "Secret" || d.Object.GetNamespace() != namespace || d.Object.GetName() != name {
			continue
		}
		secret := corev1.Secret{Data: map[string][]byte{}}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(d.Object.Object, &secret); err != nil {
			return nil, err
		}
		data := map[string][]byte{}
		for _, key := range []string{"privateKey", "passphrase", "certificate"} {
			data[key] = []byte(cmp.Or(secret.StringData[key], string(secret.Data[key])))
		}
		return sshkey.Signer(data)
	}
	secret, err := v.to.Kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return sshkey.Signer(secret.Data)
}

func (v hostKeyVerifier) verify(server *sshServer) error {
	address := server.address()
	switch {
	case server.HostKey != "":
		return v.known.CheckRevoked(address, server.HostKey)
	case server.trusted() != "":
		return errors.Join(v.known.CheckPinned(address, server.trusted()), server.keepStored())
	case server.offered != nil:
		return v.verifyOffered(server)
	case v.known.HostKey(address) != "":
		// The management server may reach what this machine cannot, and refuses any other key.
		return server.setHostKey(v.known.HostKey(address))
	case server.TrustFirstHostKey:
		return nil
	case v.acceptNew && !v.known.Covers(address), server.stored.TrustFirstHostKey:
		return server.trustFirstHostKey()
	case server.unreachable != nil:
		return fmt.Errorf("its key cannot be read from here (%w); %s", server.unreachable, waysToTrust)
	}
	return fmt.Errorf("%w; %s", hostkey.ErrUnknown, waysToTrust)
}

const waysToTrust = "set this field to the server's key or fingerprint, add the server to known_hosts, or give --accept-new-host-keys"

func (v hostKeyVerifier) verifyOffered(server *sshServer) error {
	key, err := v.known.Verify(server.address(), server.offered)
	if errors.Is(err, hostkey.ErrUnknown) {
		err = v.acceptUnknown(server, key)
	}
	if err != nil {
		return err
	}
	return server.setHostKey(key)
}

func (v hostKeyVerifier) acceptUnknown(server *sshServer, key string) error {
	keyType, _, _ := strings.Cut(key, " ")
	offer := fmt.Sprintf("%s key %s", keyType, hostkey.Fingerprint(key))
	seen := server.address() + " " + key
	switch {
	case v.accepted[seen]:
	case v.acceptNew, server.TrustFirstHostKey:
		v.tell("Trusting the %s of %s, which is not in known_hosts.", offer, server.address())
	case v.ask == nil:
		return fmt.Errorf("%w, and offers the %s; %s", hostkey.ErrUnknown, offer, waysToTrust)
	default:
		question := fmt.Sprintf("%s is not in known_hosts, and will be sent the cluster's keys. It offers the %s. Is that its key?", server.address(), offer)
		if v.ask(question) != nil {
			return fmt.Errorf("its %s was not accepted", offer)
		}
	}
	v.accepted[seen] = true
	return nil
}
