package native

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// checkVersion refuses a version that the API servers cannot go to. applied is
// the last that reached every node, and running are those that API servers have run since.
func checkVersion(wanted, applied string, running []string) error {
	to, err := version.ParseSemantic(wanted)
	if err != nil {
		return fmt.Errorf("spec.version: %w", err)
	}
	if from, err := version.ParseSemantic(applied); err == nil && to.LessThan(from) {
		return fmt.Errorf("spec.version: %s is older than %s, which runs; Kubernetes has no downgrade", wanted, applied)
	}
	for _, text := range running {
		switch from, err := version.ParseSemantic(text); {
		case err != nil:
			return err
		case to.Minor() < from.Minor():
			return fmt.Errorf("spec.version: %s is older than %s, which an API server already runs; Kubernetes has no downgrade", wanted, text)
		case to.Minor() > from.Minor()+1:
			return fmt.Errorf("spec.version: %s skips a minor version after %s; go to v1.%d first", wanted, text, from.Minor()+1)
		}
	}
	return nil
}
