// Package hostkeys verifies the SSH host keys of the Hosts that are about to be applied, and writes them into the documents.
package hostkeys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	sshdriver "slipway.dev/slipway/internal/drivers/ssh"
	"slipway.dev/slipway/internal/security/hostkey"
	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// KnownHostsFlag adds --known-hosts, and returns a function that reads the files.
func KnownHostsFlag(cmd *cobra.Command) func() (*hostkey.Known, error) {
	given := cmd.Flags().StringArray("known-hosts", nil,
		"a file with the SSH keys of Hosts; may be repeated (default ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts)")
	return func() (*hostkey.Known, error) {
		files := *given
		if len(files) == 0 {
			files = hostkey.DefaultFiles()
		}
		known, err := hostkey.Load(files...)
		return known, exit.Usage(err)
	}
}

// AddFlags adds the flags about SSH host keys, and returns a function that sets the verified key on each Host among the documents.
func AddFlags(ui *console.Console, cmd *cobra.Command) func(context.Context, *target.Target, []*manifest.Document) error {
	loadKnown := KnownHostsFlag(cmd)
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
		verifier := hostKeyVerifier{known: known, acceptNew: *acceptNew, tell: ui.Tell, to: to, documents: documents, accepted: map[string]bool{}}
		if ui.Attended() {
			verifier.ask = func(question string) error { return ui.Confirm(ctx, false, question) }
		}
		// A Host is reached through its bastion, whose key must be verified first.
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
	// stored is the login of the Host that exists, and recorded is the key that the management server has seen there.
	stored   v1.SSHLogin
	recorded string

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
		hostKey, bastionKey := sshdriver.RecordedKeys(stored)
		server := &sshServer{SSHLogin: host.Spec.SSHLogin, document: d, path: []string{"spec"}, stored: stored.Spec.SSHLogin, recorded: hostKey}
		if login := host.Spec.Bastion; login != nil {
			login.CredentialSecret = cmp.Or(login.CredentialSecret, host.Spec.CredentialSecret)
			server.via = &sshServer{SSHLogin: *login, document: d, path: []string{"spec", "bastion"}, recorded: bastionKey}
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
func (s *sshServer) trusted() string { return cmp.Or(s.HostKey, s.stored.HostKey, s.recorded) }

func (s *sshServer) setHostKey(key string) error {
	s.HostKey = key
	return s.set("hostKey", key)
}

// set writes a field of the login into the document.
func (s *sshServer) set(field string, value any) error {
	path := append(slices.Clone(s.path), field)
	return errors.Join(
		unstructured.SetNestedField(s.document.Object.Object, value, path...),
		unstructured.SetNestedField(s.document.Defaulted.Object, value, path...),
	)
}

func (s *sshServer) trustFirstHostKey() error { return s.set("trustFirstHostKey", true) }

// keepStored copies the fields that an earlier apply has filled in to the document. Applying it without them would remove them.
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

// KeepStored adds the stored host keys of existing Hosts to the documents, as an apply would. It connects to no host.
func KeepStored(ctx context.Context, to *target.Target, documents []*manifest.Document) error {
	bastions, hosts, err := sshServers(ctx, to, documents)
	for _, server := range slices.Concat(bastions, hosts) {
		err = errors.Join(err, server.keepStored())
	}
	return err
}
