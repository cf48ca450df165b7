package chart

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/security/dialpolicy"
	"slipway.dev/slipway/internal/sys/loopback"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func enforce(e *testenv.Env, deny string) {
	e.T.Setenv(dialpolicy.DenyVariable, deny)
	lift, err := dialpolicy.Enforce(e.T.Context(), e.API.Kube)
	e.Must(err)
	e.T.Cleanup(lift)
}

func TestTheDialPolicyAppliesToEveryTenantAddress(t *testing.T) {
	e := testenv.New(t, nil)
	enforce(e, "loopback")
	listener, err := loopback.Listen(0)
	e.Must(err)
	defer func() { _ = listener.Close() }()
	var reached atomic.Bool
	go func() {
		_, err := listener.Accept()
		reached.Store(err == nil)
	}()
	// Using a host name shows that the policy checks the resolved address.
	port := loopback.Port(listener)
	address := net.JoinHostPort("localhost", fmt.Sprint(port))

	_, private, keyErr := ed25519.GenerateKey(nil)
	block, err := ssh.MarshalPrivateKey(private, "")
	e.Must(errors.Join(keyErr, err))
	e.PutSecret("key", v1.SecretTypeSSH, map[string]string{"privateKey": string(pem.EncodeToMemory(block))})
	e.Apply("Host", "direct", fmt.Sprintf("{address: localhost, port: %d, credentialSecret: key}", port))
	e.Apply("Host", "bastion", fmt.Sprintf("{address: behind, credentialSecret: key, bastion: {address: localhost, port: %d}}", port))
	for _, name := range []string{"direct", "bastion"} {
		e.Apply("Cluster", name, "{controlPlane: {machine: {driver: ssh, config: {host: "+name+"}}}}")
	}
	for name, cluster := range map[string]string{"imported": "", "proxied": ", proxy-url: 'http://" + address + "'"} {
		e.PutSecret(name, v1.SecretTypeKubeconfig, map[string]string{v1.KubeconfigKey: fmt.Sprintf(
			"{apiVersion: v1, kind: Config, clusters: [{name: c, cluster: {server: 'https://%s'%s}}], contexts: [{name: c, context: {cluster: c}}]}", address, cluster)})
		e.Apply("Cluster", name, "{engine: {driver: imported, credentialSecret: "+name+"}}")
	}
	for _, name := range []string{"direct", "bastion", "imported", "proxied"} {
		await.Nil(t, func() error {
			if message := e.Cluster(name).Status.Message; !strings.Contains(message, "is in loopback") {
				return fmt.Errorf("%s: %s", name, message)
			}
			return nil
		})
	}
	bucket := snapshot.Bucket{S3: v1.S3{Endpoint: address, Bucket: "snapshots", Region: "here", PlainHTTP: true}, AccessKey: "a", SecretKey: "b"}
	if _, err := bucket.List(t.Context(), nil); !errors.Is(err, dialpolicy.ErrDenied) {
		t.Errorf("the bucket: %v", err)
	}
	if reached.Load() {
		t.Error("the listener was reached")
	}
}

// Control only checks the address. No connection is made here.
func TestTheManagementClustersRangesAreFound(t *testing.T) {
	e := testenv.Namespace(t)
	_, err := e.API.Kube.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"198.51.100.0/24"}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: "node"}, {Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}},
	}, metav1.CreateOptions{})
	e.Must(err)
	enforce(e, "management-pods,management-services,management-nodes")
	for address, want := range map[string]string{"198.51.100.9": "management-pods", "10.96.0.77": "management-services",
		"192.0.2.1": "management-nodes", "192.0.2.2": "<nil>"} {
		if err := dialpolicy.Control("tcp", netip.AddrPortFrom(netip.MustParseAddr(address), 22).String(), nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: want %q: %v", address, want, err)
		}
	}
}
