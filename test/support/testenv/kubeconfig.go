package testenv

import (
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/security/pki"
)

// AdminKubeconfig returns a kubeconfig of the management cluster that refers to no file, so that the cluster can stand for a managed one.
func (e *Env) AdminKubeconfig() string {
	e.T.Helper()
	admin := rest.CopyConfig(e.API.Config)
	e.Must(rest.LoadTLSFiles(admin))
	login := pki.Pair{Cert: string(admin.CertData), Key: string(admin.KeyData)}
	kubeconfig, err := pki.Kubeconfig("admin", login, string(admin.CAData), pki.Server{Name: "a", URL: admin.Host})
	e.Must(err)
	return string(kubeconfig)
}
