package nodeconfig

import (
	"crypto/x509"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/company"
)

func restarted(before, after Config) string {
	changed := after.Definitions()
	maps.DeleteFunc(changed, func(name, digest string) bool { return before.Definitions()[name] == digest })
	return strings.Join(slices.Sorted(maps.Keys(changed)), " ")
}

func TestAProxyRestartsOnlyWhatDialsOut(t *testing.T) {
	cluster, node := sample()
	node.Roles = []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}
	last := Build(cluster, node)
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() {
			cluster.Config.Proxy = &drivers.HTTPProxy{Proxy: v1.Proxy{URL: "http://proxy.test"}, Username: "u", Password: "hush"}
		}, "containerd kube-apiserver kubelet"},
		{func() { cluster.Config.TrustedCAs = "one" }, "containerd kube-apiserver kubelet"},
		{func() { cluster.Config.TrustedCAs = "two" }, "containerd kube-apiserver kubelet"},
		{func() { cluster.NodeNetworks = []string{"192.0.2.0/24"} }, ""},
		{func() { cluster.NodeNetworks = []string{"10.0.0.0/8", "192.0.2.0/24"} }, "kube-apiserver"},
	} {
		step.change()
		built := Build(cluster, node)
		if got := restarted(last, built); got != step.want {
			t.Errorf("restarted %q, want %q", got, step.want)
		}
		for _, process := range built.Processes {
			if strings.Contains(strings.Join(process.Command, " "), "hush") {
				t.Errorf("%s has the password in its arguments", process.Name)
			}
		}
		last = built
	}
}

// verify checks a chain as a peer that trusts only one CA does.
func verify(chain, trusted, name string, usage x509.ExtKeyUsage) error {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), DNSName: name, KeyUsages: []x509.ExtKeyUsage{usage}}
	options.Roots.AppendCertsFromPEM([]byte(trusted))
	options.Intermediates.AppendCertsFromPEM([]byte(chain))
	leaf, err := pki.Parse([]byte(chain))
	if err == nil {
		_, err = leaf.Verify(options)
	}
	return err
}

func TestTheCompanysRootIsEnoughToTrustTheAPIServerAndForNothingElse(t *testing.T) {
	root := company.Root(t)
	for name, c := range map[string]struct {
		edit func(*x509.Certificate)
		file string
	}{
		"free":             {nil, "apiserver.pem"},
		"path length 1":    {func(c *x509.Certificate) { c.MaxPathLen = 1 }, "apiserver.pem"},
		"path length 0":    {func(c *x509.Certificate) { c.MaxPathLenZero = true }, "apiserver-public.pem"},
		"name constraints": {func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"example.com"} }, "apiserver-public.pem"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, node := sample()
			node.Roles, cluster.Config.ExtraSANs = []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}, []string{"*.k8s.example.com", "2001:db8::1"}
			cluster.PKI, _ = NewPKI("dev", time.Now())
			cluster.PKI, _ = cluster.PKI.Successor("dev", []v1.Key{v1.KeyAuthorities}, time.Now())
			before, issuer := Build(cluster, node), company.Intermediate(t, root, c.edit)
			cluster.Config.Authority = new(drivers.Authority(issuer))
			if got := restarted(before, Build(cluster, node)); got != APIServer {
				t.Errorf("it restarts %q", got)
			}
			built, err := Build(cluster, node).Issue(nil, time.Now())
			if err != nil {
				t.Fatal(err)
			}
			files := map[string]string{}
			for _, file := range built.Files {
				if files[strings.TrimPrefix(file.Path, pkiDir+"/")] = string(file.Content); strings.Contains(string(file.Content), issuer.Key) {
					t.Errorf("%s has the company's key", file.Path)
				}
			}
			for _, host := range []string{"api.example.com", "a.k8s.example.com"} {
				if err := verify(files[c.file], root.Cert, host, x509.ExtKeyUsageServerAuth); err != nil {
					t.Errorf("by the company's root: %v", err)
				}
			}
			if err := verify(files["apiserver.pem"], files["ca.crt"], "kubernetes", x509.ExtKeyUsageServerAuth); err != nil {
				t.Errorf("by the cluster's CA: %v", err)
			}
			served := files[c.file]
			employee, _ := issuer.Issue(pki.Subject{CommonName: "ann", Client: true}, time.Now())
			if verify(employee.Cert+served, files["ca.crt"], "", x509.ExtKeyUsageClientAuth) == nil {
				t.Error("a certificate of the company's logs in")
			}
			other, _ := cluster.PKI.Cluster.Issue(pki.Subject{CommonName: "other", Hosts: []string{"payroll.example.com"}}, time.Now())
			user, _ := cluster.PKI.Cluster.Issue(pki.Subject{CommonName: "ann", Client: true}, time.Now())
			if verify(other.Cert+served, root.Cert, "", x509.ExtKeyUsageServerAuth) == nil ||
				verify(user.Cert+served, root.Cert, "", x509.ExtKeyUsageClientAuth) == nil {
				t.Error("the company trusts what else the cluster signs")
			}
		})
	}
}
