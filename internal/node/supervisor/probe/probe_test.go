package probe

import (
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/node/agentapi"
)

func TestAProbeThatCouldNeverPassIsInvalid(t *testing.T) {
	for probe, valid := range map[agentapi.Probe]bool{
		{URL: "http://127.0.0.1:10256/livez"}:            true,
		{URL: "https://127.0.0.1", CAFile: "/ca.crt"}:    true,
		{URL: "unix:///run/containerd.sock"}:             true,
		{URL: "unix://run/containerd.sock"}:              false,
		{URL: "tcp://127.0.0.1:2379"}:                    false,
		{URL: "https:///livez"}:                          false,
		{URL: "https://127.0.0.1", ClientFile: "me.pem"}: false,
	} {
		if err := Validate(&probe); (err == nil) != valid {
			t.Errorf("%+v: %v", probe, err)
		}
	}
}

func TestAFailedProbeNamesItsCause(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			w.WriteHeader(http.StatusInternalServerError)
			_, _ = io.WriteString(w, "[+]ping ok\n[-]etcd failed\n[+]log ok\nreadyz check failed\n")
		}
	}))
	defer server.Close()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for probe, want := range map[agentapi.Probe]string{
		{URL: server.URL + "/livez", CAFile: "ca.crt"}:                       "",
		{URL: server.URL + "/readyz", CAFile: "ca.crt"}:                      "500 Internal Server Error: [-]etcd failed readyz check failed",
		{URL: server.URL + "/livez"}:                                         "unknown authority",
		{URL: server.URL + "/livez", CAFile: os.DevNull}:                     "holds no certificate",
		{URL: server.URL + "/livez", CAFile: "ca.crt", ClientFile: "ca.crt"}: "load the client certificate ca.crt",
	} {
		if err := Check(t.Context(), probe); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: want %q: %v", probe, want, err)
		}
	}
}

func TestASocketIsHealthyWhileItAcceptsConnections(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	probe := agentapi.Probe{URL: "unix://" + path}
	if err := Check(t.Context(), probe); err != nil {
		t.Error(err)
	}
	_ = listener.Close()
	if Check(t.Context(), probe) == nil {
		t.Error("a closed socket is healthy")
	}
}
