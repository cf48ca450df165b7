package api

import (
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/internal/server/api/wire"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/clitest"
)

// kubeconfigOf returns a file with which the command line acts as the holder of a token.
func (s *site) kubeconfigOf(token string) string {
	config, err := clientcmd.LoadFromFile(s.Kubeconfig)
	s.Must(err)
	for _, user := range config.AuthInfos {
		user.ClientCertificate, user.ClientCertificateData, user.ClientKey, user.ClientKeyData, user.Token = "", nil, "", nil, token
	}
	name := s.file("")
	s.Must(clientcmd.WriteToFile(*config, name))
	return name
}

func (s *site) certificateIn(kubeconfig string) *x509.Certificate {
	s.T.Helper()
	config, err := clientcmd.Load([]byte(kubeconfig))
	s.Must(err)
	if len(config.AuthInfos) != 1 {
		s.T.Fatalf("the kubeconfig has %d users", len(config.AuthInfos))
	}
	cert, err := pki.Parse(config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo].ClientCertificateData)
	s.Must(err)
	return cert
}

func (s *site) wantCertificate(kubeconfig, user, group string, lifetime time.Duration) {
	s.T.Helper()
	cert := s.certificateIn(kubeconfig)
	if cert.Subject.CommonName != user || !slices.Equal(cert.Subject.Organization, []string{group}) || time.Until(cert.NotAfter).Round(time.Hour) != lifetime {
		s.T.Errorf("want %s in %s for %s; got %s until %s", user, group, lifetime, cert.Subject, cert.NotAfter)
	}
}

func (s *site) adminAccesses() (count int) {
	for _, line := range s.Events() {
		if strings.HasPrefix(line, "AdminKubeconfig: ") {
			count++
		}
	}
	return count
}

func TestAKubeconfigIsInTheCallersName(t *testing.T) {
	t.Parallel()
	const day, admins = 24 * time.Hour, "slipway:admins"
	s := newSite(t)
	admin := member(s.Env, s.Namespace, "admin")
	s.Apply("Cluster", "a", "{controlPlane: {machine: {driver: simulated}}, endpoint: {host: api.example.com}}")
	s.Apply("Cluster", "here", "{controlPlane: {machine: {driver: simulated}}, endpoint: {host: 127.0.0.1}}")
	s.Apply("Cluster", "hosted", "{engine: {driver: simulated}}")
	for _, name := range []string{"a", "here", "hosted"} {
		s.Await(name, v1.ClusterReady, "")
	}
	ask := func(token, cluster, body string) answer {
		return s.call(token, "POST", s.in+"/clusters/"+cluster+"/kubeconfig", body)
	}
	given := func(token, cluster, body string) string {
		return parse[wire.Kubeconfig](ask(token, cluster, body).want(http.StatusOK)).Kubeconfig
	}
	account := "slipway:system:serviceaccount:" + s.Namespace + ":"
	s.wantCertificate(given(s.editor, "a", ""), account+"editor", admins, day)
	s.wantCertificate(given(s.editor, "a", `{"ttl": "8h"}`), account+"editor", admins, 8*time.Hour)
	s.wantCertificate(given(s.editor, "a", `{"user": "ann", "groups": ["web"]}`), "ann", "web", time.Hour)
	s.wantCertificate(given(s.editor, "here", ""), account+"editor", admins, pki.Lifetime)
	s.wantCertificate(given(admin, "a", `{"ttl": "48h"}`), account+"admin", admins, 2*day)

	for _, body := range []string{`{"admin": true}`, `{"ttl": "25h"}`, `{"user": "ann", "groups": ["slipway:admins"]}`} {
		ask(s.editor, "a", body).want(http.StatusForbidden, "create clusters/admin-kubeconfig")
	}
	for body, field := range map[string]string{
		`{"groups": ["web", "system:masters"]}`: "groups", `{"user": "system:node:a"}`: "user", `{"admin": true, "ttl": "1h"}`: "admin",
	} {
		ask(admin, "a", body).want(http.StatusUnprocessableEntity).blames(field)
	}
	// An engine that issues nothing has only the server's own credential.
	ask(s.editor, "hosted", "").want(http.StatusForbidden, "create clusters/admin-kubeconfig")
	ask(admin, "hosted", `{"ttl": "1h"}`).want(http.StatusConflict, "issues no credentials")
	if s.adminAccesses() != 0 {
		t.Fatal(s.Events())
	}
	ask(admin, "hosted", "").want(http.StatusOK, `"admin":true`)
	s.wantCertificate(given(admin, "a", `{"admin": true}`), "slipway-admin", "system:masters", pki.Lifetime)
	if audit := s.audited(); s.adminAccesses() != 2 || strings.Count(audit, `"detail":"admin","status":200`) != 2 ||
		!strings.Contains(audit, `"detail":"admin","status":403`) {
		t.Errorf("events: %q; audit log:\n%s", s.Events(), audit)
	}

	command := func(more ...string) []string {
		return append([]string{"kubeconfig", "a", "--kubeconfig", s.Kubeconfig, "-n", s.Namespace}, more...)
	}
	personal, _ := clitest.Run(t, "", command()...)
	s.wantCertificate(personal, "slipway-admin", admins, day)
	clitest.Want(t, "", command("--group", "system:masters"), 2, "reserved")
	stored, _ := clitest.Run(t, "", command("--admin")...)
	s.wantCertificate(stored, "slipway-admin", "system:masters", pki.Lifetime)
	if s.adminAccesses() != 3 {
		t.Errorf("the command line has left no record: %q", s.Events())
	}
}

func TestReadingSecretsIsNotTheRightToTheAdminKubeconfig(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Apply("Cluster", "a", small)
	s.Await("a", v1.ClusterReady, "")
	s.letReadSecrets("editor", s.editor)
	command := []string{"kubeconfig", "a", "--kubeconfig", s.kubeconfigOf(s.editor)}
	s.says(0, "", command, "client-key-data")
	s.says(1, "", append(command, "--admin"), "create clusters/admin-kubeconfig", "!client-key-data")
}
