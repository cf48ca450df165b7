package workload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/security/reply"
)

// maxErrorBytes limits how much of an error's body is read.
const maxErrorBytes = 1 << 20

// guardReplies keeps the responses of a server that a tenant has named out of the client's errors. The only exception is
// a Kubernetes Status from a server that the kubeconfig's CA has signed, which says why an add-on or an eviction was rejected.
func guardReplies(config *rest.Config) {
	verified := rest.IsConfigTransportTLS(*config) && !config.Insecure && len(config.CAData) > 0
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		if !verified {
			next = reply.Transport{Next: next}
		}
		return errorFilter{next: next, keepStatus: verified}
	})
}

// errorFilter rejects redirects, and replaces the bodies of error responses.
type errorFilter struct {
	next       http.RoundTripper
	keepStatus bool
}

func (f errorFilter) WrappedRoundTripper() http.RoundTripper { return f.next }

func (f errorFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	_ = response.Body.Close()
	if response.StatusCode < http.StatusBadRequest {
		return nil, reply.Errorf("the server answered %s, and redirects are not followed", reply.Status(response.StatusCode))
	}
	if !f.keepStatus || !isStatus(body) {
		body = []byte(reply.Status(response.StatusCode))
		response.Header.Set("Content-Type", "text/plain")
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return response, nil
}

func isStatus(body []byte) bool {
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	_, ok := object.(*metav1.Status)
	return err == nil && ok
}

// describeProblem says why a cluster cannot be observed, without quoting anything that its server sent.
func describeProblem(err error) string {
	if !errors.Is(err, ErrUnreachable) {
		return err.Error()
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return fmt.Sprintf("%s: the server answered %s", ErrUnreachable, reply.Status(int(refusal.Status().Code)))
	}
	return fmt.Sprintf("%s: %s", ErrUnreachable, reply.Hide(err))
}
