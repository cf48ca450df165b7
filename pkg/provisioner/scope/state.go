package scope

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/drivers/driverargs"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

// LoadState sets State. If the state Secret is not this cluster's, it leaves State nil and returns a wait.
func (s *Scope) LoadState(ctx context.Context) (Outcome, error) {
	state, err := s.Store.Load(ctx, s.Cluster.Namespace, s.Cluster.Name)
	if errors.Is(err, store.ErrForeign) {
		return stateConflict("a name for its state: " + err.Error()), nil
	}
	if err != nil {
		return Outcome{}, err
	}
	meta := &s.Cluster.ObjectMeta
	sameObject := state.ClusterUID == string(meta.UID)
	if s.Ref().ID == "" && !sameObject {
		if policy.Initialized(s.Cluster) {
			metav1.SetMetaDataAnnotation(meta, v1.AnnotationInitialized, "true")
		}
		driverargs.EnsureID(meta)
		if err := s.Runtime.Clusters.Save(ctx, s.Cluster); err != nil {
			return Outcome{}, err
		}
	}
	switch id := s.Ref().ID; {
	case !state.Stored():
		state.ClusterID = id
		state.Epoch = 1
		state.Salt = []byte(rand.Text())
	case state.ClusterID == id:
	case sameObject:
		// `kubectl replace` drops annotations.
		metav1.SetMetaDataAnnotation(meta, v1.AnnotationID, state.ClusterID)
		if state.Initialized {
			metav1.SetMetaDataAnnotation(meta, v1.AnnotationInitialized, "true")
		}
		if err := s.Runtime.Clusters.Save(ctx, s.Cluster); err != nil {
			return Outcome{}, err
		}
	default:
		const what = "Secret %s, which holds the state of an earlier cluster of this name, to be deleted; or take that cluster over with the annotation %s=%s"
		return stateConflict(fmt.Sprintf(what, v1.StateSecretName(meta.Name), v1.AnnotationID, state.ClusterID)), nil
	}
	state.ClusterUID = string(meta.UID)
	s.State = state
	s.RedactSpec(state.Applied)
	s.RedactSpec(state.Attempt)
	s.Redactor.Add(addons.ReleaseSecretValues(state.Addons)...)
	if state.Access != nil {
		s.Redactor.Add(state.Access.Kubeconfig)
	}
	return Outcome{}, nil
}

func stateConflict(what string) (out Outcome) {
	out.WaitForPrerequisite(ReasonConflict, what)
	out.Requeue(Recheck)
	return out
}

// SaveState stores State if it has changed. It outlasts the handler's deadline,
// because what a driver has done must be recorded even if the call took all the time.
func (s *Scope) SaveState(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return s.Store.Save(ctx, s.State)
}

// IgnoreTerminatingNamespace drops the refusal to create an object in a namespace that is being deleted.
func IgnoreTerminatingNamespace(err error) error {
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}

// RedactSpec adds the credentials in a spec to the Redactor. The spec may be nil.
func (s *Scope) RedactSpec(spec *store.Spec) {
	if spec == nil {
		return
	}
	config := spec.EngineConfig()
	values, files := references.SecretValues(config)
	s.Redactor.Add(values...)
	for _, file := range files {
		s.Redactor.AddFile(file)
	}
	s.Redactor.Add(addons.SecretValues(config.Addons)...)
}
