package api

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"slipway.dev/slipway/test/support/await"
)

func TestEveryRouteWithABodyRefusesOneOfTooManyValues(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Stop()
	s.Apply("Cluster", "a", small)
	body := "[" + strings.Repeat("1,", 1_000_000) + "1]"
	for _, path := range []string{"/validate", "/plan", "/clusters", "/hosts", "/credentials", "/clusters/a/scale", "/clusters/a/snapshots"} {
		s.call(s.editor, "POST", s.in+path, body).want(http.StatusRequestEntityTooLarge, "1000000 values")
	}
}

func TestStalledUploadsHoldUpNoOtherUser(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Stop()
	var uploads []io.Closer
	for range 4 {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(s.url, "https://"), s.http.Transport.(*http.Transport).TLSClientConfig)
		s.Must(err)
		uploads = append(uploads, conn)
		_, err = fmt.Fprintf(conn, "POST %s/plan HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n",
			s.in, s.viewer, 8<<20)
		s.Must(err)
		// The server asks for the body once it has made room for it.
		line, err := bufio.NewReader(conn).ReadString('\n')
		if s.Must(err); !strings.Contains(line, "100 Continue") {
			t.Fatalf("the upload gets %q", line)
		}
	}
	large := resource("Cluster", "a", small) + "#" + strings.Repeat("x", 100<<10)
	s.call(s.viewer, "POST", s.in+"/validate", large).want(http.StatusTooManyRequests, "32 MiB for each user")
	s.call(s.viewer, "POST", s.in+"/validate", resource("Cluster", "a", small)).want(http.StatusOK)
	s.call(s.editor, "POST", s.in+"/validate", large).want(http.StatusOK)
	for _, upload := range uploads {
		s.Must(upload.Close())
	}
	await.Nil(t, func() error {
		if got := s.call(s.viewer, "POST", s.in+"/validate", large); got.status != http.StatusOK {
			return fmt.Errorf("the uploads that have ended still hold their room: %s", got.body)
		}
		return nil
	})
}
