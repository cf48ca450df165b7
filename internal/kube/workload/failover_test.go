package workload

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"
)

func TestAClientGoesRoundAnEndpointThatIsNotThereYet(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, `{"gitVersion": "v1.34.3"}`) }))
	defer server.Close()
	floating, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil || floating.Close() != nil {
		t.Fatal(err)
	}
	endpoint := floating.Addr().String()
	client, err := Connect(t.Context(), &rest.Config{Host: "http://" + endpoint, Dial: (&net.Dialer{}).DialContext})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := client.Version(t.Context()); err == nil {
		t.Fatal("the request succeeded although the endpoint is down and there is no fallback")
	}
	fallback := client.(Failover)
	fallback.SetFallbacks(endpoint, []string{server.Listener.Addr().String()})
	if _, err := client.Version(t.Context()); err != nil || fallback.CheckEndpoint(t.Context()) == nil {
		t.Fatalf("it must answer, and say that its endpoint does not: %v", err)
	}
	if floating, err = net.Listen("tcp", endpoint); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = floating.Close() }()
	if err := fallback.CheckEndpoint(t.Context()); err != nil {
		t.Error(err)
	}
}
