package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (c *remote) RewriteSecrets(ctx context.Context, from string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 6*callTimeout)
	defer cancel()
	page, err := c.kube.CoreV1().Secrets("").List(ctx, metav1.ListOptions{Limit: 100, Continue: from})
	// The token that comes with this error goes on from the same place, in newer data.
	if expired, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) && expired.ErrStatus.Continue != "" {
		return expired.ErrStatus.Continue, nil
	}
	if err != nil {
		return from, err
	}
	for _, secret := range page.Items {
		// One that has changed meanwhile was stored under the new key by that.
		if _, err := c.kube.CoreV1().Secrets(secret.Namespace).Update(ctx, &secret, metav1.UpdateOptions{}); ignoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return from, fmt.Errorf("store Secret %s/%s again: %w", secret.Namespace, secret.Name, err)
		}
	}
	return page.Continue, nil
}

func (c *remote) DeprecatedAPIs(ctx context.Context) (map[string]string, error) {
	const metric = "apiserver_requested_deprecated_apis"
	ctx, cancel := context.WithTimeout(ctx, 3*callTimeout)
	defer cancel()
	text, err := c.kube.Discovery().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	used := map[string]string{}
	for _, sample := range families[metric].GetMetric() {
		labels := map[string]string{}
		for _, label := range sample.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		used[path.Join(labels["group"], labels["version"], labels["resource"])] = labels["removed_release"]
	}
	return used, err
}
