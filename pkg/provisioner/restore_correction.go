package provisioner

import (
	"strings"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

// usableSpec returns the desired spec, or nil if that is held, has failed or cannot be resolved.
func (s *pass) usableSpec() *store.Spec {
	if s.desired == nil || s.specHeld {
		return nil
	}
	if failure := s.state.Failure; failure != nil && failure.Hash == s.desired.Hash {
		return nil
	}
	return s.desired
}

// attemptKey identifies an operation together with the spec, so that an edit ends the backoff of an operation that fails.
func attemptKey(operation *v1.Operation, spec *store.Spec) string {
	key := string(operation.UID) + "/"
	if spec != nil {
		key += spec.Hash
	}
	return key
}

// correctFailedRestore gives a failing restore the node settings of a spec that was edited after it failed.
// The applied settings may not suit the snapshot's version, and no spec is applied in the usual way before the restore ends.
func correctFailedRestore(state *store.State, restore *v1.Operation, edited *store.Spec) {
	failure := state.OperationFailure
	if failure == nil || edited == nil || state.Applied == nil || state.Busy != v1.OperationRestore {
		return
	}
	sameRestore := strings.HasPrefix(failure.Hash, attemptKey(restore, nil))
	if !sameRestore || failure.Hash == attemptKey(restore, edited) {
		return
	}
	corrected := *state.Applied
	corrected.Config.Components = edited.Config.Components
	corrected.Config.Files = edited.Config.Files
	corrected.Config.Groups = edited.Config.Groups
	corrected.FormerGroups = edited.FormerGroups
	corrected.Hash = digest(state.Salt, corrected.Hash+edited.Hash)
	state.Applied, state.OperationFailure = &corrected, nil
}
