package workload

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestOnlyAVerifiedServersStatusReachesAnError(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := "the reason"
		if strings.HasSuffix(r.URL.Path, "/status") {
			w.Header().Set("Content-Type", "application/json")
			body = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Forbidden","code":403,"message":"the reason"}`
		}
		w.WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(w, body)
	}))
	defer server.Close()
	verified := rest.TLSClientConfig{CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}
	for _, c := range []struct {
		tls    rest.TLSClientConfig
		answer string
		quoted bool
	}{{verified, "status", true}, {verified, "text", false}, {rest.TLSClientConfig{Insecure: true}, "status", false}} {
		config := &rest.Config{Host: server.URL, TLSClientConfig: c.tls}
		guardReplies(config)
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().Get(t.Context(), c.answer, metav1.GetOptions{})
		if !apierrors.IsForbidden(err) || strings.Contains(err.Error(), "the reason") != c.quoted {
			t.Errorf("a %s, insecure %t: %v", c.answer, c.tls.Insecure, err)
		}
	}
}
