package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"slipway.dev/slipway/internal/kube/client"
)

const (
	secretsPrefix   = "/registry/secrets/"
	encryptedPrefix = "k8s:enc:"
	secretsPerPage  = 100
)

// encryptSecrets encrypts all Secrets of a stopped management plane, and removes their unencrypted copies.
// Each step can be repeated, and the record is written last, so after a crash it starts over.
func (p Plane) encryptSecrets(ctx context.Context, state *State) error {
	attended, err := p.Attend(ctx, *state)
	if err != nil {
		return err
	}
	*state = attended.state
	err = attended.rewriteSecrets(ctx)
	if err == nil {
		err = attended.dropHistory(ctx)
	}
	if err := errors.Join(err, attended.Stop(context.WithoutCancel(ctx))); err != nil {
		return err
	}
	if err := etcdParent(p.path()).dropWriteAheadLog(state.Ports); err != nil {
		return err
	}
	state.Encryption.Complete = true
	return p.save(*state)
}

// rewriteSecrets updates each Secret with its own content, which the API server then stores encrypted.
func (a *Attended) rewriteSecrets(ctx context.Context) error {
	if err := a.Run(ctx, Etcd, APIServer); err != nil {
		return err
	}
	api, err := a.plane.Client()
	if err != nil {
		return err
	}
	all := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return api.Kube.CoreV1().Secrets("").List(ctx, options)
	})
	return all.EachListItem(ctx, metav1.ListOptions{Limit: secretsPerPage}, func(item runtime.Object) error {
		return rewriteSecret(ctx, api, item.(*corev1.Secret))
	})
}

func rewriteSecret(ctx context.Context, api *client.Client, secret *corev1.Secret) error {
	_, err := api.Kube.CoreV1().Secrets(secret.Namespace).Update(ctx, secret, metav1.UpdateOptions{})
	// After a conflict, another writer has stored it encrypted.
	if err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("rewrite Secret %s/%s: %w", secret.Namespace, secret.Name, err)
}

// dropHistory removes the earlier revisions of all Secrets from etcd's database, and the free pages that held them.
func (a *Attended) dropHistory(ctx context.Context) error {
	if err := a.Run(ctx, Etcd); err != nil {
		return err
	}
	pair := a.plane.path("pki", "etcd.pem")
	tlsConfig, err := transport.TLSInfo{CertFile: pair, KeyFile: pair, TrustedCAFile: a.plane.path("pki", "etcd-ca.crt")}.ClientConfig()
	if err != nil {
		return err
	}
	endpoint := url("https", a.state.Ports.Etcd)
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, TLS: tlsConfig, Context: ctx, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	defer func() { _ = etcd.Close() }()
	if err := requireEncrypted(ctx, etcd); err != nil {
		return err
	}
	// etcd compacts to a revision only once, so each try needs a new one.
	written, err := etcd.Put(ctx, "/slipway/compacted", "")
	if err != nil {
		return fmt.Errorf("write to etcd: %w", err)
	}
	if _, err := etcd.Compact(ctx, written.Header.Revision, clientv3.WithCompactPhysical()); err != nil {
		return fmt.Errorf("compact etcd: %w", err)
	}
	if _, err := etcd.Defragment(ctx, endpoint); err != nil {
		return fmt.Errorf("defragment etcd: %w", err)
	}
	return nil
}

func requireEncrypted(ctx context.Context, etcd clientv3.KV) error {
	end := clientv3.WithRange(clientv3.GetPrefixRangeEnd(secretsPrefix))
	for from := secretsPrefix; ; {
		page, err := etcd.Get(ctx, from, end, clientv3.WithLimit(secretsPerPage))
		if err != nil {
			return fmt.Errorf("read etcd: %w", err)
		}
		for _, stored := range page.Kvs {
			if !bytes.HasPrefix(stored.Value, []byte(encryptedPrefix)) {
				return fmt.Errorf("etcd still holds %s in clear", stored.Key)
			}
			from = string(stored.Key) + "\x00"
		}
		if !page.More {
			return nil
		}
	}
}
