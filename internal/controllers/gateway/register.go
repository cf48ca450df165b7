package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/join"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/internal/text/naming"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func configOf(m *v1.Machine) (c join.Config) {
	if m.Spec.Driver == join.Name {
		_ = drivers.DecodeConfig(driverargs.Config(m.Spec.Config), &c)
	}
	return c
}

// reserved reports whether an address belongs to the cluster's networks or its endpoint.
// Every kubelet gets a certificate for its own address, so a host with such an address could impersonate the API server.
func reserved(spec v1.ClusterSpec, address netip.Addr) bool {
	endpoint := cmp.Or(spec.Endpoint, &v1.Endpoint{})
	ranges := slices.Concat(spec.Network.PodCIDRs, spec.Network.ServiceCIDRs, endpoint.ExtraSANs, []string{endpoint.Host})
	return slices.ContainsFunc(ranges, func(text string) bool {
		prefix, _ := netip.ParsePrefix(text)
		return prefix.Contains(address) || text == address.String()
	})
}

// register creates a host's Machine, with the cluster and the roles of its token. A host that retries gets the same Machine.
func (s *httpServer) register(w http.ResponseWriter, r *http.Request) error {
	token, err := s.token(r)
	if err != nil {
		return err
	}
	var application tunnel.Application
	err = json.NewDecoder(r.Body).Decode(&application)
	address, _ := netip.ParseAddr(application.Address)
	if err != nil || keyOf(r) == "" || !address.Is4() || !address.IsGlobalUnicast() {
		return refusal{errors.New("a host needs a client key, and an IPv4 address that other nodes can reach")}
	}
	if token.Machine != (drivers.Ref{}) {
		return s.attach(w, r, token)
	}
	cluster, ok := s.Runtime.Clusters.Get(token.Cluster.Namespace, token.Cluster.Name)
	if !ok || reserved(cluster.Spec, address) && !slices.Contains(token.Roles, v1.RoleControlPlane) {
		return refusal{fmt.Errorf("%s is in the cluster's own networks, or is its endpoint", address)}
	}
	short, _, _ := strings.Cut(application.Hostname, ".")
	own := join.Config{Address: address.String(), Key: keyOf(r)}
	name := naming.DNSLabel(token.Cluster.Name+"-"+short, 63)

	s.registering.Lock()
	defer s.registering.Unlock()
	machines := s.Runtime.Client.Machines(token.Cluster.Namespace)
	others, err := machines.List(r.Context(), metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + token.Cluster.Name})
	if err != nil {
		return err
	}
	for _, other := range others.Items {
		theirs := configOf(&other)
		if theirs.Key == own.Key && other.DeletionTimestamp == nil {
			return json.NewEncoder(w).Encode(driverargs.Ref(&other))
		}
		if theirs.Address == own.Address || slices.Contains(other.Status.Addresses, v1.Address{Type: corev1.NodeInternalIP, Address: own.Address}) {
			return refusal{fmt.Errorf("machine %s has the address %s", other.Name, own.Address)}
		}
	}
	config, err := json.Marshal(own)
	if err != nil {
		return err
	}
	m := &v1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{v1.LabelCluster: token.Cluster.Name},
			Annotations: map[string]string{v1.AnnotationClusterID: token.Cluster.ID},
		},
		Spec: v1.MachineSpec{
			ClusterName: token.Cluster.Name, Roles: token.Roles,
			MachineConfig: v1.MachineConfig{Driver: join.Name, Config: &kruntime.RawExtension{Raw: config}},
		},
	}
	driverargs.EnsureID(&m.ObjectMeta)
	if m, err = machines.Create(r.Context(), m, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		return refusal{fmt.Errorf("there is a machine %s; delete it, or give this host another name", name)}
	} else if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(driverargs.Ref(m))
}

// attach admits the host of an existing Machine whose instance a plugin has created.
func (s *httpServer) attach(w http.ResponseWriter, r *http.Request, token *jointoken.Record) error {
	m, ok := s.Runtime.Machines.Get(token.Cluster.Namespace, token.Machine.Name)
	if !ok || m.DeletionTimestamp != nil || driverargs.Ref(m) != token.Machine {
		return jointoken.ErrNone
	}
	if err := s.store().AdmitFirst(r.Context(), token, keyOf(r)); err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(token.Machine)
}
