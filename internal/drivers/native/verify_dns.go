package native

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	i := slices.IndexFunc(objects, func(o object) bool { return workload.RefOf(o.Content).Key() == ref.Key() })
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
		if configMap, _ := read[corev1.ConfigMap](config, objects, workload.ObjectRef{APIVersion: "v1", Kind: "ConfigMap", Name: mounted.Name}); configMap != nil {
			config.ConfigMaps = append(config.ConfigMaps, *configMap)
		}
	}
	return config
}

func (d *dnsConfig) digest() string {
	if d == nil {
		return ""
	}
	return digest(d.Candidate)
}

// admitObjects reports whether a change may apply its objects. A new DNS configuration is tried in a pod of its own first.
func (v verifier) admitObjects(ctx context.Context, client workload.Client, objects []object) (admitted bool, err error) {
	if !v.measure(ctx, nil) {
		return false, nil
	}
	dns := dnsConfigOf(objects)
	wanted := dns.digest()
	if dns == nil || wanted == v.c.state.DNSApplied || wanted == v.DNS || !v.dnsServes(ctx, client) {
		return true, nil
	}
	const step = "dns"
	if dns.ownDeployment && v.Step != step {
		for _, o := range objects {
			if !slices.Contains(dns.keys, workload.RefOf(o.Content).Key()) {
				// What is refused now is reported when all objects are applied.
				_ = v.c.applyObject(ctx, client, o)
			}
		}
	}
	request := v.c.probeRequest(health.CandidateDNS)
	request.Candidate = &dns.Candidate
	switch verdict, obstacle := v.judge(ctx, step, request); verdict {
	case health.Retry:
		v.c.wait("the new DNS configuration to be tried in a pod of its own")
		return false, nil
	case health.Rejected:
		err := drivers.InvalidConfig(fmt.Errorf("the new DNS configuration does not work, and was not applied: %s", obstacle.Detail))
		return false, drivers.Explain(err, v.c.advisor().dnsConfigRejected())
	}
	v.DNS = wanted
	return true, nil
}

// dnsServes is false of a DNS server that was failing before the change, which may be its correction.
func (v verifier) dnsServes(ctx context.Context, client workload.Client) bool {
	if slices.Contains(v.Required, health.DNS) {
		return true
	}
	status, _ := client.Health().DNSStatus(ctx)
	return status.Available && len(v.c.runner().Failing(health.DNS)) == 0
}

// keepSystemObjects looks after Slipway's own objects while a newer configuration has failed or is held. It applies those that are
// missing, and all after a change that has failed its health checks. The objects of add-ons stay as the newer configuration has left them.
func (c *cluster) keepSystemObjects(ctx context.Context, objects []object, maintain bool) {
	revert := c.state.RevertSystem
	if !revert && !maintain {
		return
	}
	client, err := c.workload()
	if err != nil {
		return
	}
	own, err := c.parse(drivers.Addon{Manifest: nodeconfig.SystemManifest(c.request.Config, false, 0)})
	for _, content := range own {
		ref := workload.RefOf(content)
		wanted := objects[slices.IndexFunc(objects, func(o object) bool { return workload.RefOf(o.Content).Key() == ref.Key() })]
		live, getErr := client.Get(ctx, ref)
		if err = errors.Join(err, getErr); getErr == nil && (live == nil || revert) {
			err = errors.Join(err, c.applyObject(ctx, client, wanted))
		}
	}
	switch {
	case revert && err != nil:
		c.wait("the cluster's DNS to be rolled back: " + err.Error())
	case revert:
		c.state.RevertSystem, c.state.DNSApplied = false, dnsConfigOf(objects).digest()
	}
}
