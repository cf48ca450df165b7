package memapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// object is one version of a stored object. It is never changed.
type object struct {
	*unstructured.Unstructured
	text []byte
}

var errModified = errors.New("the object has been modified")

func decode(text []byte) (*unstructured.Unstructured, error) {
	content := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal(text, &content.Object); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return content, nil
}

func (s *Server) create(r request) ([]byte, error) {
	content, err := decode(r.body)
	if err != nil {
		return nil, err
	}
	if content.GetName() == "" {
		content.SetName(fmt.Sprintf("%s%05d", content.GetGenerateName(), s.version))
	}
	r.name = content.GetName()
	if s.objects[r.key] != nil {
		return nil, apierrors.NewAlreadyExists(r.groupResource(), r.name)
	}
	content.SetNamespace(r.namespace)
	content.SetUID(types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", s.version)))
	content.SetCreationTimestamp(metav1.Now())
	if r.kind.structural != nil {
		content.SetGeneration(1)
	}
	if r.kind.hasStatus {
		delete(content.Object, "status")
	}
	if err := r.kind.applyDefaults(content); err != nil {
		return nil, err
	}
	text, err := s.store(r.key, content)
	return text, errors.Join(err, s.collectGarbage())
}

func (s *Server) patch(r request, stored *object) ([]byte, error) {
	if patchType := r.Header.Get("Content-Type"); patchType != string(types.MergePatchType) && r.resource != "events" {
		return nil, errors.New("the API server in memory does not take patches of type " + patchType)
	}
	patched, err := jsonpatch.MergePatch(stored.text, r.body)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return s.update(r, stored, patched)
}

func (s *Server) update(r request, stored *object, text []byte) ([]byte, error) {
	sent, err := decode(text)
	if err != nil {
		return nil, err
	}
	staleVersion := sent.GetResourceVersion() != "" && sent.GetResourceVersion() != stored.GetResourceVersion()
	otherObject := sent.GetUID() != "" && sent.GetUID() != stored.GetUID()
	if staleVersion || otherObject {
		return nil, apierrors.NewConflict(r.groupResource(), r.name, errModified)
	}
	next := writablePart(r, stored, sent)
	if err := r.kind.applyDefaults(next); err != nil {
		return nil, err
	}
	if reflect.DeepEqual(next.Object, stored.Object) {
		return stored.text, nil
	}
	if r.kind.structural != nil && !reflect.DeepEqual(next.Object["spec"], stored.Object["spec"]) {
		next.SetGeneration(stored.GetGeneration() + 1)
	}
	text, err = s.store(r.key, next)
	if err != nil || r.subresource != "" {
		return text, err
	}
	return text, s.collectGarbage()
}

// writablePart takes the fields that the request may change from the sent object, and the rest from the stored one.
func writablePart(r request, stored *object, sent *unstructured.Unstructured) *unstructured.Unstructured {
	if r.subresource == "status" {
		next := stored.DeepCopy()
		next.Object["status"] = sent.Object["status"]
		return next
	}
	if r.kind.hasStatus {
		sent.Object["status"] = stored.DeepCopy().Object["status"]
	}
	sent.SetNamespace(stored.GetNamespace())
	sent.SetUID(stored.GetUID())
	sent.SetResourceVersion(stored.GetResourceVersion())
	sent.SetGeneration(stored.GetGeneration())
	sent.SetCreationTimestamp(stored.GetCreationTimestamp())
	sent.SetDeletionTimestamp(stored.GetDeletionTimestamp())
	return sent
}

// store gives an object its next version and notifies the watchers. An object that is being deleted and has no finalizer is removed.
func (s *Server) store(k key, content *unstructured.Unstructured) ([]byte, error) {
	s.version++
	content.SetResourceVersion(strconv.Itoa(s.version))
	text, err := json.Marshal(content.Object)
	if err != nil {
		return nil, err
	}
	before, after := s.objects[k], &object{content, text}
	removed := content.GetDeletionTimestamp() != nil && len(content.GetFinalizers()) == 0
	if removed {
		delete(s.objects, k)
	} else {
		s.objects[k] = after
	}
	for w := range s.watchers {
		w.notify(k, before, after, removed)
	}
	return text, nil
}
