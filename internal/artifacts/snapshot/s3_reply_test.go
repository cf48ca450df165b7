package snapshot

import (
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/talkative"
)

func TestABucketsErrorQuotesNoReplyOfTheServer(t *testing.T) {
	talkative.Each(t, func(t *testing.T, server talkative.Server) string {
		place := v1.S3{Endpoint: server.Listener.Addr().String(), Bucket: "bucket", Region: "here", PlainHTTP: server.CACert == "", CACert: server.CACert}
		_, err := Bucket{S3: place, AccessKey: "a", SecretKey: "b"}.List(t.Context(), nil)
		return talkative.Text(err)
	})
}
