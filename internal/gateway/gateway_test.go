package gateway_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"slipway.dev/slipway/internal/admission"
	"slipway.dev/slipway/internal/gateway"
	"slipway.dev/slipway/internal/loopback"
	"slipway.dev/slipway/internal/pki"
	"slipway.dev/slipway/internal/testing/await"
	"slipway.dev/slipway/internal/testing/testenv"
	"slipway.dev/slipway/internal/tunnel"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestATokenAdmitsOnlyItsClusterAndRolesAndAKeyOnlyItsMachine(t *testing.T) {
	var port int
	if err := loopback.Ports(&port); err != nil {
		t.Fatal(err)
	}
	address, ctx := fmt.Sprint("127.0.0.1:", port), t.Context()
	t.Setenv("SLIPWAY_JOIN_ADDRESS", address)
	t.Setenv("SLIPWAY_JOIN_LISTEN", address)
	e := testenv.New(t, nil)
	go gateway.Run(ctx, gateway.Options{Runtime: e.Server.Runtime, Namespace: e.Namespace, Tunnels: tunnel.NewServer()})
	e.Apply("Cluster", "a", "{}")
	store := admission.Store{Secrets: e.API.Kube.CoreV1()}
	token, secret, err := store.NewToken(ctx, e.Await("a", v1.ClusterPending, "machines"), []v1.Role{v1.RoleWorker}, time.Now().Add(time.Hour))
	e.Must(err)

	var authority string
	await.Nil(t, func() error {
		conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true})
		if err == nil {
			authority, err = tunnel.Fingerprint(conn.ConnectionState().PeerCertificates[1]), conn.Close()
		}
		return err
	})
	host := func() tunnel.Client {
		identity, err := pki.NewAuthority("host", time.Now())
		e.Must(err)
		return tunnel.Client{Address: address, Authority: authority, Identity: identity}
	}
	register := func(c tunnel.Client, token, name, address string) (drivers.Ref, error) {
		body := map[string]any{"hostname": name, "address": address, "roles": []string{"etcd"}, "cluster": "b"}
		machine, _, err := tunnel.Call[drivers.Ref](ctx, c, tunnel.PathRegister, token, body)
		return machine, err
	}
	want := func(text string) func(drivers.Ref, error) {
		return func(_ drivers.Ref, err error) {
			t.Helper()
			if err == nil || !strings.Contains(err.Error(), text) {
				t.Errorf("want %q: %v", text, err)
			}
		}
	}
	first, second, misled := host(), host(), host()
	first.Machine, err = register(first, token, "One.example.com", "192.0.2.1")
	e.Must(err)
	if again, err := register(first, token, "renamed", "192.0.2.1"); again != first.Machine || err != nil {
		t.Errorf("a second try gave %v, %v", again, err)
	}
	if m := e.Machines("")[0]; m.Name != "a-one" || m.Spec.ClusterName != "a" || !slices.Equal(m.Spec.Roles, []v1.Role{v1.RoleWorker}) {
		t.Errorf("%+v", m)
	}
	want("there is a machine a-one")(register(second, token, "one", "192.0.2.2"))
	want("has the address")(register(second, token, "two", "192.0.2.1"))
	want("own networks")(register(second, token, "two", "10.43.0.1"))
	want("IPv4 address")(register(second, token, "two", "127.0.0.1"))
	want("is wrong")(register(second, token+"x", "two", "192.0.2.2"))
	want("is wrong")(register(second, "../.."+token, "two", "192.0.2.2"))
	misled.Authority = strings.Repeat("0", 64)
	want("is not the server")(register(misled, token, "two", "192.0.2.2"))

	await.Nil(t, func() error { _, err := store.Host(ctx, e.Namespace, "a-one"); return err })
	second.Machine = first.Machine
	if _, _, err := tunnel.Call[drivers.Ref](ctx, second, tunnel.PathLeft, token, ""); !errors.Is(err, tunnel.ErrRefused) {
		t.Errorf("another key spoke for the machine: %v", err)
	}
	identity, err := tls.X509KeyPair([]byte(second.Identity.Cert), []byte(second.Identity.Key))
	e.Must(err)
	dialer := websocket.Dialer{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{identity}}}
	if _, response, _ := dialer.Dial("wss://"+address+tunnel.PathConnect+"?machine=a-one&namespace="+e.Namespace, nil); response == nil || response.Body.Close() != nil || response.StatusCode != http.StatusForbidden {
		t.Errorf("another key got the machine's tunnel: %v", response)
	}
	e.Delete("Secret", secret)
	want("revoked")(register(second, token, "two", "192.0.2.2"))
}
