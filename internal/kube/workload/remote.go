package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/kube/health"
)

const (
	callTimeout = 10 * time.Second
	// FieldManager is the name under which Slipway applies objects.
	FieldManager = "slipway"
	// HelmFieldManager is the name under which the objects of a chart are applied. It is the same as that of the helm command.
	HelmFieldManager = "helm"
	// discoveryLifetime is how long the resource of a kind is cached, which is long enough for one pass over a set of objects.
	discoveryLifetime = 10 * time.Second
)

// remote is the Client of a real cluster.
type remote struct {
	kubeconfig []byte
	// config is the config that the clients were created from. The health probe uses it to open its own connections.
	config  *rest.Config
	http    *http.Client
	kube    kubernetes.Interface
	dynamic dynamic.Interface
	// served maps a kind to its metav1.APIResource.
	served  *cache.Expiring
	nodes   *watchCache[*corev1.Node, corev1.Node]
	volumes *watchCache[*corev1.PersistentVolume, volume]
	pods    *watchCache[*corev1.Pod, pod]
	// connections tracks the open connections, if the config has a Dial function.
	connections *connrotation.ConnectionTracker
	// monitor starts the liveness probe on its first call.
	monitor func()
	end     context.CancelFunc
	failover
}

// Connect returns a client outside any Pool, which lasts until ctx is canceled.
func Connect(ctx context.Context, config *rest.Config) (Client, error) {
	c, err := connect(config, nil, defaultLiveness, func(string) {})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, c.close)
	return c, nil
}

// connect creates a client. others are the API servers to fall back to when the config's server fails.
func connect(config *rest.Config, others []string, liveness livenessPolicy, changed func(node string)) (c *remote, err error) {
	c = &remote{connections: connrotation.NewConnectionTracker(), served: cache.NewExpiring()}
	if config.Dial != nil {
		config = rest.CopyConfig(config)
		c.direct, c.endpoint, c.servers = config.Dial, hostPort(config), others
		config.Dial = connrotation.NewDialerWithTracker(c.dial, c.connections).DialContext
	}
	c.config = config
	if c.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	if c.kube, err = kubernetes.NewForConfigAndClient(config, c.http); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfigAndClient(config, c.http); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	c.end = end
	c.monitor = sync.OnceFunc(func() { go c.keepAlive(life, liveness) })
	c.watchNodes(life, changed)
	c.watchLocalData(life, changed)
	return c, nil
}

func (c *remote) close() {
	c.end()
	utilnet.CloseIdleConnectionsFor(c.http.Transport)
}

func (c *remote) Version(ctx context.Context) (string, error) {
	c.monitor()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	api := c.kube.Discovery().RESTClient()
	if err := api.Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); apierrors.IsInternalError(err) {
		return "", errors.New("the API server says that it is not ready")
	} else if err != nil {
		return "", fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	var info version.Info
	text, err := api.Get().AbsPath("/version").MaxRetries(0).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(text, &info)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return info.GitVersion, nil
}

func (c *remote) Nodes(ctx context.Context) (nodes []*corev1.Node, err error) {
	c.monitor()
	err = c.nodes.view(ctx, func(all map[string]*corev1.Node) { nodes = SortedNodes(all) })
	return nodes, err
}

func (c *remote) Node(ctx context.Context, name string) (node *corev1.Node, err error) {
	c.monitor()
	err = c.nodes.view(ctx, func(all map[string]*corev1.Node) { node = all[name] })
	return node, err
}

func (c *remote) EditNode(ctx context.Context, name string, edit func(*corev1.Node)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	edited := func(node *corev1.Node) (*corev1.Node, bool) {
		next := node.DeepCopy()
		edit(next)
		return next, !equality.Semantic.DeepEqual(node, next)
	}
	if cached, err := c.Node(ctx, name); err == nil && cached != nil {
		if _, changed := edited(cached); !changed {
			return nil
		}
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if next, changed := edited(node); changed {
			_, err = c.kube.CoreV1().Nodes().Update(ctx, next, metav1.UpdateOptions{FieldManager: FieldManager})
		}
		return err
	})
}

func (c *remote) DeleteNode(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.kube.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); ignoreNotFound(err) != nil {
		return err
	}
	return c.deletePodsOn(ctx, name)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *remote) Health() health.Cluster { return health.Prober{Kube: c.kube, Config: c.config} }
