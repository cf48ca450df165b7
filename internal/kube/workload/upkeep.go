package workload

import (
	"context"
	"errors"
	"fmt"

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
