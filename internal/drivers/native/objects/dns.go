package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/verify"
	v1 "slipway.dev/slipway/pkg/apis/v1"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
)

// dnsConfig is the part of a cluster's objects that says how its DNS server runs.
type dnsConfig struct {
	health.Candidate
	// keys are those of the objects that it is made from.
	keys []string
	// ownDeployment is true if an add-on has replaced Slipway's, and so may need other objects of the add-ons.
	ownDeployment bool
}

// read converts the object of a kind and name in the DNS server's namespace, and notes its key. It returns nil if there is none that fits.
func read[T appsv1.Deployment | corev1.Service | corev1.ConfigMap](config *dnsConfig, objects []object, ref workload.ObjectRef) (*T, object) {
	ref.Namespace = nodeconfig.DNSNamespace
	i := indexOf(objects, ref)
	var typed T
	if i < 0 || runtime.DefaultUnstructuredConverter.FromUnstructured(objects[i].Content.Object, &typed) != nil {
		return nil, object{}
	}
	config.keys = append(config.keys, ref.Key())
	return &typed, objects[i]
}

// dnsConfigOf returns nil if the objects have no DNS server, or one that the API server is going to refuse.
func dnsConfigOf(objects []object) *dnsConfig {
	config := &dnsConfig{}
	deployment, source := read[appsv1.Deployment](config, objects, workload.ObjectRef{APIVersion: "apps/v1", Kind: "Deployment", Name: health.DNSDeployment})
	service, _ := read[corev1.Service](config, objects, workload.ObjectRef{APIVersion: "v1", Kind: "Service", Name: health.DNSService})
	if deployment == nil || service == nil {
		return nil
	}
	config.Template, config.Service, config.ownDeployment = deployment.Spec.Template, service.Spec, source.Addon != ""
	for _, mounted := range health.ConfigMapReferences(&config.Template.Spec) {
		ref := workload.ObjectRef{APIVersion: "v1", Kind: "ConfigMap", Name: mounted.Name}
		if configMap, _ := read[corev1.ConfigMap](config, objects, ref); configMap != nil {
			config.ConfigMaps = append(config.ConfigMaps, *configMap)
		}
	}
	return config
}

func (d *dnsConfig) digest() string {
	if d == nil {
		return ""
	}
	return model.Digest(d.Candidate)
}

// admit waits until a change may apply its objects. A new DNS configuration is tried in a pod of its own first.
func (s *Set) admit(ctx context.Context, change *verify.Change, client workload.Client, objects []object) (model.Outcome, error) {
	out := change.Measure(ctx, nil)
	if !out.Done() {
		return out, nil
	}
	state, dns := s.Cluster.State, dnsConfigOf(objects)
	wanted := dns.digest()
	if dns == nil || wanted == state.DNSApplied || wanted == change.DNS || !s.dnsServes(ctx, change, client) {
		return out, nil
	}
	const step = "dns"
	if dns.ownDeployment && change.Step != step {
		for _, o := range objects {
			if !slices.Contains(dns.keys, workload.RefOf(o.Content).Key()) {
				// What is refused now is reported when all objects are applied.
				_ = applyObject(ctx, client, state, o)
			}
		}
	}
	request := s.Prober.Request(health.CandidateDNS)
	request.Candidate = &dns.Candidate
	verdict, failure := change.Check(ctx, step, request, &out)
	switch verdict {
	case health.Retry:
		out.Wait("the new DNS configuration to be tried in a pod of its own")
	case health.Rejected:
		err := drivers.InvalidConfig(fmt.Errorf("the new DNS configuration does not work, and was not applied: %s", failure.Detail))
		return out, drivers.Explain(err, v1.Wait{
			Reason:         "DNSConfigRejected",
			NeedsAttention: true,
			Remedy:         "Correct the Corefile in spec.addons, or spec.components.dns. The cluster's DNS runs as before.",
		})
	default:
		change.DNS = wanted
	}
	return out, nil
}

// dnsServes is false of a DNS server that was failing before the change, which may be its correction.
func (s *Set) dnsServes(ctx context.Context, change *verify.Change, client workload.Client) bool {
	if slices.Contains(change.Required, health.DNS) {
		return true
	}
	status, _ := client.Health().DNSStatus(ctx)
	return status.Available && len(s.Prober.Runner().Failing(health.DNS)) == 0
}

// KeepSystem looks after Slipway's own objects while a newer configuration has failed or is held. In maintenance it applies those that are
// missing, and after a change that has failed its health checks all. The objects of add-ons stay as the newer configuration has left them.
func (s *Set) KeepSystem(ctx context.Context, maintain bool) (out model.Outcome) {
	c := s.Cluster
	revert := c.State.RevertSystem
	if !revert && !maintain {
		return out
	}
	client, err := s.API()
	if err != nil {
		return out
	}
	own, err := s.parse(drivers.Addon{Manifest: nodeconfig.SystemManifest(c.Request.Config, false, 0)})
	for _, content := range own {
		ref := workload.RefOf(content)
		live, getErr := client.Get(ctx, ref)
		err = errors.Join(err, getErr)
		if getErr == nil && (live == nil || revert) {
			err = errors.Join(err, applyObject(ctx, client, c.State, s.loaded[indexOf(s.loaded, ref)]))
		}
	}
	switch {
	case revert && err != nil:
		out.Wait("the cluster's DNS to be rolled back: " + err.Error())
	case revert:
		c.State.RevertSystem = false
		c.State.DNSApplied = dnsConfigOf(s.loaded).digest()
	}
	return out
}
