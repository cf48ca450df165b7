package reply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// answering returns the URL of a server that sends the same bytes to every request.
func answering(t *testing.T, raw string) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, raw)
			_ = conn.Close()
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// describeExchange returns all that a caller might quote: the status and the error.
func describeExchange(t *testing.T, url string) string {
	t.Helper()
	client := http.Client{Transport: Transport{Next: &http.Transport{DisableKeepAlives: true}}}
	response, err := client.Get(url)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.ReadAll(response.Body)
	return fmt.Sprintf("%s: %v", response.Status, err)
}

func TestNothingThatAServerSendsIsQuoted(t *testing.T) {
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	for url, want := range map[string]string{
		answering(t, "SSH-2.0-private\r\n"):                                                       "the server gave no valid reply",
		answering(t, "HTTP/1.1 403 private\r\nContent-Length: 0\r\n\r\n"):                         "403 Forbidden: <nil>",
		answering(t, "HTTP/1.1 200 OK\r\nContent-Length: private\r\n\r\n"):                        "the server gave no valid reply",
		answering(t, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nprivate\r\n\r\n"): "200 OK: the server gave no valid reply",
		answering(t, "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nprivate"):                     "200 OK: the server closed the connection",
		strings.Replace(answering(t, ""), "http:", "https:", 1):                                   "the server does not speak TLS",
		untrusted.URL: "signed by an unknown authority",
	} {
		if got := describeExchange(t, url); !strings.Contains(got, want) || strings.Contains(got, "private") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAHiddenErrorKeepsItsCause(t *testing.T) {
	for cause, want := range map[error]string{
		context.Canceled:                   "the request was canceled",
		context.DeadlineExceeded:           "the server did not answer in time",
		&net.DNSError{Name: "private"}:     "the server's name cannot be resolved",
		Errorf("the limit is %d bytes", 5): "the limit is 5 bytes",
	} {
		if hidden := Hide(fmt.Errorf("private: %w", cause)); hidden.Error() != want || !errors.Is(hidden, cause) {
			t.Errorf("%v is hidden as %v", cause, hidden)
		}
	}
}
