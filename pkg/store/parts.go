package store

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// State that does not fit in one Secret is compressed and split. The parts are written first, under new names.
// The cluster's state Secret, called the head, lists them, and the one write of the head is the commit.
const (
	partBytes     = 768 << 10
	maxStateBytes = 64 << 20
	keyPart       = "part"
	// labelPartOf names the head that a part was written for.
	labelPartOf = "slipway.dev/part-of"
	// annotationBase is the resourceVersion of the head that the part's writer meant to replace.
	annotationBase = "slipway.dev/base"
)

func (s *Store) writeParts(ctx context.Context, r *Record, text []byte) (index []byte, err error) {
	if len(text) > maxStateBytes {
		return nil, fmt.Errorf("the state has %d MiB, which exceeds the limit of %d", len(text)>>20, maxStateBytes>>20)
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err = zipper.Write(text)
	if err := errors.Join(err, zipper.Close()); err != nil {
		return nil, err
	}
	var names []string
	batch := strings.ToLower(rand.Text()[:10])
	for content := range slices.Chunk(packed.Bytes(), partBytes) {
		// A cluster's name has no dot, so this is never the head of another.
		part := r.newSecret(fmt.Sprintf("%s.%s-%d", r.name, batch, len(names)))
		part.Labels[labelPartOf] = r.name
		part.Data = map[string][]byte{keyPart: content}
		if r.head != nil {
			part.Annotations = map[string]string{annotationBase: r.head.ResourceVersion}
		}
		if _, err := s.secrets.Secrets(r.namespace).Create(ctx, part, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
		names = append(names, part.Name)
	}
	return json.Marshal(names)
}

func (s *Store) readParts(ctx context.Context, r *Record, index []byte) ([]byte, error) {
	var names []string
	if err := json.Unmarshal(index, &names); err != nil {
		return nil, fmt.Errorf("its list of parts is damaged: %w", err)
	}
	var packed bytes.Buffer
	for _, name := range names {
		part, err := s.secrets.Secrets(r.namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		packed.Write(part.Data[keyPart])
		if packed.Len() > maxStateBytes {
			return nil, errors.New("its parts exceed the size limit")
		}
	}
	var text []byte
	// gzip's checksum finds a part that was changed.
	unzipper, err := gzip.NewReader(&packed)
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(unzipper, maxStateBytes+1))
	}
	if err != nil {
		return nil, fmt.Errorf("its parts are damaged: %w", err)
	}
	return text, nil
}

// collectGarbage deletes the parts that the head does not list and never will, because their writer's commit is conditional on
// a version of the head that has been replaced. The head is read after the parts, so that it is no older than any that their writers saw.
func (s *Store) collectGarbage(ctx context.Context, r *Record) error {
	secrets := s.secrets.Secrets(r.namespace)
	parts, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: labelPartOf + "=" + r.name})
	if err != nil {
		return err
	}
	head, err := secrets.Get(ctx, r.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	var listed []string
	if index, split := head.Data[keyParts]; split {
		if err := json.Unmarshal(index, &listed); err != nil {
			return err
		}
	}
	for i, part := range parts.Items {
		if !slices.Contains(listed, part.Name) && part.Annotations[annotationBase] != head.ResourceVersion {
			err = errors.Join(err, DeleteHeldSecret(ctx, secrets, &parts.Items[i]))
		}
	}
	return err
}
