package snapshot

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Listed twice, the newest snapshot would count as surplus.
func TestAnObjectWithoutTheSuffixIsNoSnapshot(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<ListBucketResult><Contents><Key>dev/a</Key></Contents><Contents><Key>dev/a.snapshot</Key></Contents></ListBucketResult>`)
	}))
	defer server.Close()
	bucket := Bucket{S3: v1.S3{Endpoint: server.Listener.Addr().String(), Bucket: "snapshots", Folder: "dev", Region: "here", PlainHTTP: true},
		AccessKey: "a", SecretKey: "b"}
	if all, err := bucket.List(t.Context(), []Manifest{{Name: "a"}}); err != nil || len(all) != 1 {
		t.Errorf("%+v, %v", all, err)
	}
}
