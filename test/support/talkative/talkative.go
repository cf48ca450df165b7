// Package talkative provides loopback servers that put a secret into each part of a response that an error message might quote.
package talkative

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// Secret appears in every response.
const Secret = "internal-secret"

// Server is a server whose responses contain the Secret.
type Server struct {
	*httptest.Server
	// CACert is the server's PEM certificate, if it uses TLS.
	CACert string
}

func answer(code int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func raw(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, text)
			_ = conn.Close()
		}
	}
}

func redirect(w http.ResponseWriter, r *http.Request) {
	if strings.Contains(r.URL.Path, Secret) {
		raw(Secret+"\r\n")(w, r)
		return
	}
	http.Redirect(w, r, "/"+Secret, http.StatusFound)
}

var replies = map[string]http.HandlerFunc{
	"an error as text": answer(http.StatusForbidden, "text/plain", Secret),
	"a Kubernetes Status": answer(http.StatusBadRequest, "application/json",
		`{"kind":"Status","apiVersion":"v1","status":"Failure","code":400,"message":"`+Secret+`"}`),
	"an S3 error":        answer(http.StatusBadRequest, "application/xml", "<Error><Code>"+Secret+"</Code><Message>"+Secret+"</Message></Error>"),
	"a registry's error": answer(http.StatusForbidden, "application/json", `{"errors":[{"code":"DENIED","message":"`+Secret+`"}]}`),
	"other JSON":         answer(http.StatusOK, "application/json", `{"gitVersion":"`+Secret+`","items":"`+Secret+`"}`),
	"other XML":          answer(http.StatusOK, "application/xml", "<"+Secret+"></other>"),
	"a status line":      raw("HTTP/1.1 418 " + Secret + "\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"),
	"another protocol":   raw(Secret + "\r\n"),
	"a redirect":         redirect,
	"a bad redirect":     raw("HTTP/1.1 302 Found\r\nLocation: :" + Secret + "\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"),
}

// Each calls ask for each server, with and without TLS. It requires an error message that does not contain the Secret.
func Each(t *testing.T, ask func(t *testing.T, server Server) (problem string)) {
	t.Helper()
	for name, handler := range replies {
		for _, secure := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, TLS %t", name, secure), func(t *testing.T) {
				t.Parallel()
				problem := ask(t, start(t, handler, secure))
				if problem == "" || strings.Contains(problem, Secret) {
					t.Errorf("want a problem that does not quote the server, got %q", problem)
				}
			})
		}
	}
}

func start(t *testing.T, handler http.Handler, secure bool) Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	if !secure {
		server.Start()
		return Server{Server: server}
	}
	server.StartTLS()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return Server{server, string(certificate)}
}

// Text returns an error's message, or "" for nil.
func Text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
