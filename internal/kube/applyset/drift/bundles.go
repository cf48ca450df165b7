package drift

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/workload"
)

// bundleManager is the field manager of a CA bundle that has been restored. It is not the add-on's, which would remove the bundle again.
const bundleManager = "slipway-ca-bundle"

// CABundles returns a webhook configuration with only the CA bundles that a live one has and the wanted one lacks, or nil if there are none.
// A chart's hook often fills those in, and does not run again when the configuration is deleted.
func CABundles(wanted, live *unstructured.Unstructured) *unstructured.Unstructured {
	var bundles []node
	given, present := workload.Webhooks(wanted), workload.Webhooks(live)
	for _, webhook := range present {
		lacking := slices.ContainsFunc(given, func(other workload.Webhook) bool {
			return other.Name == webhook.Name && other.ClientConfig.CABundle == ""
		})
		if lacking && webhook.ClientConfig.CABundle != "" {
			bundles = append(bundles, map[string]node{"name": webhook.Name, "clientConfig": map[string]node{"caBundle": webhook.ClientConfig.CABundle}})
		}
	}
	if len(bundles) == 0 {
		return nil
	}
	object := applyset.Named(workload.RefOf(wanted)).Content
	object.Object["webhooks"] = bundles
	return object
}

// RestoreCABundles applies the result of CABundles to a configuration that has been created again, and returns that.
func RestoreCABundles(ctx context.Context, client Client, bundles *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return client.ApplyAs(ctx, bundleManager, bundles)
}
