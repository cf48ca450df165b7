package service

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/test/support/memcluster"
)

const namespace = memcluster.Namespace

func setUp(t *testing.T) (*memcluster.Cluster, *Service) {
	t.Setenv("SLIPWAY_CACHE", t.TempDir())
	c := memcluster.New(t)
	return c, &Service{Caller: c.Client, Manager: "slipway-test"}
}

// wantError checks an error's kind and text. A nil kind stands for no error.
func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || err != nil && !strings.Contains(err.Error(), text) {
		t.Fatalf("the error is %v, want %v with %q", err, kind, text)
	}
}

func acceptAll(Plan) error { return nil }

func documentsOf(objects ...*unstructured.Unstructured) (documents []*manifest.Document) {
	for _, object := range objects {
		documents = append(documents, &manifest.Document{Object: object})
	}
	return documents
}

// storeUnplanned makes a proposal's writes without working out its plan.
func storeUnplanned(t *testing.T, p *Proposal) {
	t.Helper()
	wantError(t, p.store(t.Context(), &Result{}), nil, "")
}
