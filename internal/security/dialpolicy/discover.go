package dialpolicy

import (
	"context"
	"net/netip"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// discover reads the management cluster's pod, Service and node ranges from its API.
func discover(ctx context.Context, kube kubernetes.Interface) (m Management, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	add := func(to *[]netip.Prefix, texts ...string) {
		for _, text := range texts {
			if prefix, ok := parseRange(text); ok {
				*to = append(*to, prefix)
			}
		}
	}
	cached := metav1.ListOptions{ResourceVersion: "0"}
	nodes, err := kube.CoreV1().Nodes().List(ctx, cached)
	if err != nil {
		return m, err
	}
	for _, node := range nodes.Items {
		add(&m.Pods, node.Spec.PodCIDRs...)
		for _, address := range node.Status.Addresses {
			add(&m.Nodes, address.Address)
		}
	}
	ranges, err := kube.NetworkingV1().ServiceCIDRs().List(ctx, cached)
	if err == nil {
		for _, r := range ranges.Items {
			add(&m.Services, r.Spec.CIDRs...)
		}
	}
	if !apierrors.IsNotFound(err) {
		return m, err
	}
	// Before Kubernetes 1.33 there are no ServiceCIDRs, so only the addresses in use are known.
	services, err := kube.CoreV1().Services("").List(ctx, cached)
	if err != nil {
		return m, err
	}
	for _, service := range services.Items {
		add(&m.Services, service.Spec.ClusterIPs...)
	}
	return m, nil
}
