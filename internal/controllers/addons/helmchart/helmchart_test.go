package helmchart

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"

	"slipway.dev/slipway/internal/security/egress"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/company"
)

func TestChartsComeFromRepositoriesURLsAndRegistries(t *testing.T) {
	root, chart := company.Root(t), company.Chart(t, nil)
	serve := func(handler http.HandlerFunc) string {
		return company.Serve(t, company.Secure(t, company.Listen(t), root, "127.0.0.1"), handler)
	}
	elsewhere := serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the password has gone to another server")
		}
		_, _ = w.Write(chart)
	})
	registry := company.Registry(t, map[string]ociv1.Image{"charts/app:1.0.0_b": company.Artifact(t, chart), "charts/app:2.0.0": empty.Image})
	public := serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the password has gone to a registry that only the index names")
		}
		registry.ServeHTTP(w, r)
	})
	host := serve(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case password != "right":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/repo/index.yaml":
			_, _ = fmt.Fprintf(w, "entries:\n  app:\n  - {version: v1.0.0, digest: %x, urls: [app.tgz]}\n"+
				"  - {version: 2.0.0, urls: ['https://%s/a']}\n  - {version: 3.0.0, digest: abc, urls: [app.tgz]}\n"+
				"  - {version: 5.0.0, urls: ['oci://%[3]s/charts/app:1.0.0_b']}\n  - {version: 1.0.0+b, urls: ['oci://%[3]s/charts/app']}\n"+
				"  - {version: 6.0.0, urls: ['oci://%[3]s/charts/app:6.0.0']}\n  - {version: 7.0.0, urls: ['oci://%[4]s/charts/app:1.0.0_b']}",
				sha256.Sum256(chart), elsewhere, r.Host, public)
		case r.URL.Path == "/repo/app.tgz":
			_, _ = w.Write(chart)
		case r.URL.Path == "/huge":
			_, _ = w.Write(make([]byte, maxArchiveBytes+1))
		case r.URL.Path == "/https", r.URL.Path == "/http":
			http.Redirect(w, r, r.URL.Path[1:]+"://"+elsewhere, http.StatusFound)
		default:
			registry.ServeHTTP(w, r)
		}
	})
	transport := &http.Transport{DisableKeepAlives: true}
	egress.Route{CAs: root.Cert}.Configure(transport)
	in := func(repository, version string) v1.Chart {
		return v1.Chart{Repository: repository, Name: "app", Version: version}
	}
	web, oci := "https://"+host, "oci://"+host+"/charts"
	for _, c := range []struct {
		chart   v1.Chart
		problem string
	}{
		{in(web+"/repo/", "1.0.0"), ""},
		{in(web+"/repo", "2.0.0"), ""},
		{v1.Chart{URL: web + "/https"}, ""},
		{in(oci, "1.0.0+b"), ""},
		{in(web+"/repo", "5.0.0"), ""},
		{in(web+"/repo", "1.0.0+b"), ""},
		{in(web+"/repo", "7.0.0"), ""},
		{in(web+"/repo", "6.0.0"), "index.yaml lists: the registry answered 404"},
		{in(web+"/repo", "3.0.0"), "does not have the SHA-256"},
		{in(web+"/repo", "4.0.0"), "no version 4.0.0 of app, but among others v1.0.0"},
		{in(web+"/none", "1.0.0"), "404"},
		{v1.Chart{URL: web + "/http"}, "HTTPS only"},
		{v1.Chart{URL: web + "/huge"}, "larger than 20 MiB"},
		{in(oci, "2.0.0"), "not a Helm chart"},
	} {
		got, err := Source{Chart: c.chart, Username: "u", Password: "right", Transport: transport}.Fetch(t.Context())
		if c.problem == "" && (err != nil || !slices.Equal(got, chart)) || c.problem != "" && !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%+v: want %q: %v", c.chart, c.problem, err)
		}
	}
}
