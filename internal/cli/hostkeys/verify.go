package hostkeys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/security/hostkey"
	"slipway.dev/slipway/internal/security/sshkey"
	"slipway.dev/slipway/internal/service/manifest"
)

// parallelProbes is below the ten connections that OpenSSH lets log in at once, as a bastion must.
const parallelProbes = 8

// hostKeyVerifier verifies the keys of servers against known_hosts, the servers themselves and the user.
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
		canVerify := v.known.Covers(server.address()) || v.acceptNew || v.ask != nil
		if server.trusted() == "" && canVerify {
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
		return errors.Join(v.known.CheckRecorded(address, server.trusted()), server.keepStored())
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
