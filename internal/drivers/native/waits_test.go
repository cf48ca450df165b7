package native

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func TestANodeWithoutPodAddressesIsBlamedOnTheRangeOnlyIfThatIsUsedUp(t *testing.T) {
	for cidr, want := range map[string]string{"10.10.0.0/23": reasonPodRangeExhausted, "10.10.0.0/22": reasonNodeNotReady} {
		nodes := map[string]*corev1.Node{"new": {}}
		for i := range 2 {
			nodes[fmt.Sprint(i)] = &corev1.Node{Spec: corev1.NodeSpec{PodCIDR: fmt.Sprintf("10.10.%d.0/24", i)}}
		}
		pods := podRangeOf(v1.Network{PodCIDRs: []string{cidr}}, nodes)
		wait := advisor{}.nodeFault(&node{nodeState: &nodeState{Name: "new"}}, nodes["new"], pods)
		if wait.Reason != want || wait.NeedsAttention != (want == reasonPodRangeExhausted) || wait.Machine != "new" {
			t.Errorf("%s: %+v", cidr, wait)
		}
	}
}

func TestAnUnknownKindNeedsAttentionUnlessTheAddonsMayDefineIt(t *testing.T) {
	const (
		crd      = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: w}, spec: {group: example.com, names: {kind: Widget}}}"
		operator = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator}}"
	)
	for _, c := range []struct {
		kind, addon string
		want        bool
	}{
		{"Deploymnet.apps", operator, false},
		{"Ingres.networking.k8s.io", operator, false},
		{"Widget.example.com", "", false},
		{"Widget.example.com", crd, true},
		{"Wigdet.example.com", crd + "\n---\n" + operator, false},
		{"Widget.example.com", operator, true},
	} {
		parsed, err := workload.ParseObjects(c.addon)
		if err != nil {
			t.Fatal(err)
		}
		var objects []object
		for _, content := range parsed {
			objects = append(objects, object{Addon: "a", Content: content})
		}
		if got := mayBeDefined(schema.ParseGroupKind(c.kind), objects); got != c.want {
			t.Errorf("%s beside %q: got %t", c.kind, c.addon, got)
		}
	}
}

func TestExpiringCAsNeedAttentionOnlyNearTheirEnd(t *testing.T) {
	advise, now := advisor{cluster: drivers.Ref{Namespace: "shop", Name: "a"}}, time.Now()
	early, late := advise.caExpiring(now.AddDate(0, 10, 0), now), advise.caExpiring(now.AddDate(0, 2, 0), now)
	if early.NeedsAttention || !late.NeedsAttention || late.Command != "slipway rotate-certs a --ca -n shop" {
		t.Errorf("ten months before: %+v; two months before: %+v", early, late)
	}
}
