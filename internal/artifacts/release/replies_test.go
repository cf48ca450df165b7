package release

import (
	"net/url"
	"strings"
	"testing"

	"slipway.dev/slipway/test/support/talkative"
)

func TestAFailedDownloadOfAPinQuotesNoReplyOfTheServer(t *testing.T) {
	talkative.Each(t, func(t *testing.T, server talkative.Server) string {
		cache, err := NewCache(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		from, err := url.Parse(server.URL + "/runc")
		if err != nil {
			t.Fatal(err)
		}
		pin := Pin{Program: "runc", SHA256: strings.Repeat("0", 64)}
		return talkative.Text(NewSupplier(t.Context(), cache, nil).pullPin(server.Client(), pin, from, "amd64"))
	})
}
