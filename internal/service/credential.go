package service

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/node/bootstrap"
	"slipway.dev/slipway/internal/security/sshkey"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// AddCredential checks and stores a new Secret of a type that a spec can name.
func (r Resources) AddCredential(ctx context.Context, namespace, name string, kind corev1.SecretType, values map[string]string) (err error) {
	data := map[string][]byte{}
	for key, value := range values {
		data[key] = []byte(value)
	}
	switch {
	case !strings.HasPrefix(string(kind), v1.GroupVersion.Group+"/") || kind == v1.SecretTypeState:
		return Invalid("type", "must be one that a spec can name, such as "+string(v1.SecretTypeCredential))
	case len(data) == 0:
		return Invalid("data", "is missing")
	case kind == v1.SecretTypeSSH:
		_, err = sshkey.Signer(data)
	case kind == v1.SecretTypeBootstrap:
		_, err = bootstrap.Parse(data)
	case kind == v1.SecretTypeKubeconfig:
		// The parser's error may quote the file.
		if config, err := clientcmd.Load(data[v1.KubeconfigKey]); err != nil || len(config.Clusters) == 0 {
			return Invalid("data", "its key "+v1.KubeconfigKey+" holds no kubeconfig")
		}
	}
	if err != nil {
		return Invalid("data", err.Error())
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: kind, Data: data}
	if _, err := r.caller.Kube.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{FieldManager: r.manager}); err != nil {
		return err
	}
	// Retry the Machines that have failed for lack of it. If this fails, they are retried when their backoff ends.
	_ = Clusters(r).RetryMachines(ctx, namespace, "")
	return nil
}
