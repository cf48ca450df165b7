package store

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// KeepIn is Keep for a copy in another namespace, which labels tie to its cluster.
func (s *Store) KeepIn(ctx context.Context, r *Record, namespace, name string, labels map[string]string) error {
	if err := s.Keep(ctx, &Record{State: r.State, namespace: namespace}, name); err != nil {
		return err
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
	if err != nil {
		return err
	}
	if _, err := s.secrets.Secrets(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("label Secret %s/%s: %w", namespace, name, err)
	}
	return nil
}
