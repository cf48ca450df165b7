package api

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/server/api"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/test/support/await"
)

// cookieOf logs in with a token, and returns the headers of the session's requests.
func (s *site) cookieOf(token string) []string {
	login := s.call("", "POST", "/v1/session", `{"token": "`+token+`"}`).want(http.StatusOK)
	var parts []string
	for _, cookie := range (&http.Response{Header: login.header}).Cookies() {
		if cookie.Value != "" {
			parts = append(parts, cookie.Name+"="+cookie.Value)
		}
	}
	return []string{"Cookie", strings.Join(parts, "; "), "X-Requested-With", "test"}
}

// stream opens an event stream, and returns what reads it and what waits for its end.
func (s *site) stream(token string, headers ...string) (next func(string) string, awaitEnd func()) {
	response, err := s.http.Do(s.request(token, "GET", "/v1/watch?resources=hosts&namespace="+s.Namespace, "", headers...))
	s.Must(err)
	s.T.Cleanup(func() { _ = response.Body.Close() })
	next = s.events(response.Body)
	next(`"synced"`)
	return next, func() {
		s.T.Helper()
		ended := make(chan struct{})
		go func() { _, _ = io.Copy(io.Discard, response.Body); close(ended) }()
		await.Nil(s.T, func() error {
			select {
			case <-ended:
				return nil
			default:
				return io.ErrNoProgress
			}
		})
	}
}

func TestLoggingOutEndsTheCookieAndItsStreamsOnEveryReplica(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	second := s.replica(func(*api.Options) {})
	copied, other := s.cookieOf(s.editor), s.cookieOf(s.editor)
	_, endsHere := s.stream("", copied...)
	_, endsThere := second.stream("", copied...)
	otherStream, _ := second.stream("", other...)

	s.call("", "DELETE", "/v1/session", "", copied...).want(http.StatusOK, `!"user"`)
	restarted := s.replica(func(*api.Options) {})
	for _, replica := range []*site{second, s, restarted} {
		replica.call("", "GET", s.in+"/hosts", "", copied...).want(http.StatusUnauthorized, "session has ended")
		replica.call("", "GET", "/v1/session", "", copied...).want(http.StatusOK, `!"user"`)
		replica.call("", "GET", s.in+"/hosts", "", other...).want(http.StatusOK)
		replica.call(s.editor, "GET", s.in+"/hosts", "").want(http.StatusOK)
	}
	endsHere()
	endsThere()
	s.Apply("Host", "h", "{address: 192.0.2.1, credentialSecret: key}")
	otherStream("192.0.2.1")
	s.call("", "DELETE", "/v1/session", "", copied...).want(http.StatusOK)
	s.call("", "GET", s.in+"/hosts", "", s.cookieOf(s.editor)...).want(http.StatusOK)
}

func TestLoggingOutOfSlipwayUIEndsItsTokenAndItsStreams(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	var code string
	s.url, code, _ = strings.Cut(s.ui(), "/#code=")
	token := parse[wire.Session](s.call("", "POST", "/v1/session", `{"code": "`+code+`"}`).want(http.StatusOK)).Token
	s.call("", "DELETE", "/v1/session", "").want(http.StatusOK)
	_, ends := s.stream(token)
	s.call(token, "DELETE", "/v1/session", "").want(http.StatusOK)
	s.call(token, "GET", s.in+"/hosts", "").want(http.StatusUnauthorized, "logged out")
	ends()
}
