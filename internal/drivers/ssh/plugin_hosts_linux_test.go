package ssh_test

import (
	"context"
	"strings"
	"testing"

	cryptossh "golang.org/x/crypto/ssh"

	"slipway.dev/slipway/internal/drivers/ssh"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/sshserver"
	"slipway.dev/slipway/test/support/testenv"
)

func TestAnInstanceStaysWithinReachAfterItsCredentialsKeyIsReplaced(t *testing.T) {
	e := testenv.Namespace(t)
	server, first := sshserver.Start(t, sshserver.Ed25519()), sshserver.PrivateKey()
	signer, err := cryptossh.ParsePrivateKey([]byte(first))
	e.Must(err)
	server.Authorized.Store(new(cryptossh.FingerprintSHA256(signer.PublicKey())))
	m := drivers.Machine{Ref: drivers.Ref{Namespace: e.Namespace, Name: "m", ID: "id"}, Cluster: drivers.Ref{Name: "c"}}
	type hostKeeper interface {
		EnsureHost(context.Context, drivers.Machine, drivers.Instance, drivers.SSHAccess) (drivers.Progress, error)
	}
	for _, key := range []string{first, sshserver.PrivateKey(), sshserver.PrivateKey()} {
		access := drivers.SSHAccess{Address: "127.0.0.1", Port: int32(server.Port), PrivateKey: []byte(key)}
		progress, err := ssh.New(t.Context(), e.API).(hostKeeper).EnsureHost(t.Context(), m, drivers.Instance{}, access)
		// The server refuses the preflight's command, which comes after the login.
		if e.Must(err); !strings.Contains(progress.WaitingFor, "runs nothing") {
			t.Fatalf("the login has failed: %s", progress)
		}
	}
}
