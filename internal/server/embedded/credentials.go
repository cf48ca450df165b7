package embedded

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/internal/sys/atomicfile"
	"slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/internal/sys/statefile"
)

// keys are the management plane's own. etcd has a separate CA, so that a client certificate for the API server is not valid for etcd.
type keys struct {
	Authority     pki.Pair `json:"authority"`
	EtcdAuthority pki.Pair `json:"etcdAuthority"`
	SigningKey    string   `json:"signingKey"`
	Etcd          pki.Pair `json:"etcd"`
	APIServer     pki.Pair `json:"apiServer"`
	Admin         pki.Pair `json:"admin"`
}

// writeCredentials creates or renews the certificates, and writes them and the kubeconfig.
func writeCredentials(dir home.Dir, ports Ports, now time.Time) error {
	file := func(name string) string { return filepath.Join(dir.Plane(), "pki", name) }
	k, err := statefile.Read[keys](file("keys.json"), formatVersion)
	if errors.Is(err, fs.ErrNotExist) {
		var failures [3]error
		k.Authority, failures[0] = pki.NewAuthority("slipway-plane-ca", now)
		k.EtcdAuthority, failures[1] = pki.NewAuthority("slipway-plane-etcd-ca", now)
		k.SigningKey, failures[2] = pki.NewSigningKey()
		err = errors.Join(failures[:]...)
	}
	if err == nil && pki.Due([]byte(k.Admin.Cert), now) {
		var failures [3]error
		local := []string{"127.0.0.1", "localhost"}
		k.Etcd, failures[0] = k.EtcdAuthority.Issue(pki.Subject{CommonName: "etcd", Hosts: local, Client: true}, now)
		k.APIServer, failures[1] = k.Authority.Issue(pki.Subject{CommonName: "kube-apiserver", Hosts: local}, now)
		k.Admin, failures[2] = k.Authority.Issue(pki.Subject{CommonName: "slipway-admin", Groups: []string{"system:masters"}, Client: true}, now)
		if err = errors.Join(failures[:]...); err == nil {
			err = statefile.Write(file("keys.json"), formatVersion, k)
		}
	}
	if err != nil {
		return err
	}
	kubeconfig, err := pki.Kubeconfig("slipway-admin", k.Admin, k.Authority.Cert, pki.Server{Name: "slipway", URL: url("https", ports.API)})
	for path, content := range map[string]string{
		file("ca.crt"): k.Authority.Cert, file("etcd-ca.crt"): k.EtcdAuthority.Cert, file("signing.key"): k.SigningKey,
		file("etcd.pem"): string(k.Etcd.Bundle()), file("apiserver.pem"): string(k.APIServer.Bundle()),
		file("admin.pem"): string(k.Admin.Bundle()), dir.Kubeconfig(): string(kubeconfig),
	} {
		if present, _ := os.ReadFile(path); err == nil && string(present) != content {
			err = atomicfile.Write(path, []byte(content), 0o600)
		}
	}
	return err
}
