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
	// The token in this error continues from the same position, at a newer resourceVersion.
	if expired, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) && expired.ErrStatus.Continue != "" {
		return expired.ErrStatus.Continue, nil
	}
	if err != nil {
		return from, err
	}
	for _, secret := range page.Items {
		// A conflict is fine: whatever changed the Secret has already stored it with the new key.
		_, err := c.kube.CoreV1().Secrets(secret.Namespace).Update(ctx, &secret, metav1.UpdateOptions{})
		if ignoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return from, fmt.Errorf("store Secret %s/%s again: %w", secret.Namespace, secret.Name, err)
		}
	}
	return page.Continue, nil
}
