package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/node/agentapi"
)

const (
	kubeadmRepository = "localhost/kubeadm"
	kubeadmToken      = "abcdef.0123456789abcdef"
	// kubeadm chooses etcd's flags by its image's tag.
	kubeadmEtcd = "3.6.5-0"
)

// These are the settings that hosts in a user namespace need. Preflight checks and image pulls are skipped. So is kubeadm's own DNS,
// because the release's CoreDNS cannot read its Corefile.
const kubeadmRegistration = `nodeRegistration:
  imagePullPolicy: Never
  kubeletExtraArgs: [{name: node-ip, value: %s}]
`

const kubeadmInit = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: ` + kubeadmToken + `}]
localAPIEndpoint: {advertiseAddress: %[1]s}
skipPhases: [preflight, addon/coredns]
%[3]s---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %[2]s
imageRepository: ` + kubeadmRepository + `
etcd: {local: {imageTag: ` + kubeadmEtcd + `}}
controllerManager: {extraArgs: [{name: flex-volume-plugin-dir, value: /var/lib/kubelet/volume-plugins}]}
networking: {podSubnet: 10.42.0.0/16, serviceSubnet: 10.43.0.0/16}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failSwapOn: false
featureGates: {KubeletInUserNamespace: true}
evictionHard: {nodefs.available: 0%%, nodefs.inodesFree: 0%%, imagefs.available: 0%%}
imageGCHighThresholdPercent: 100
volumePluginDir: /var/lib/kubelet/volume-plugins
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
`

const kubeadmJoin = `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {token: ` + kubeadmToken + `, apiServerEndpoint: "%s:6443", unsafeSkipCAVerification: true}}
%s`

// kubeletUnit replaces the systemd unit. It starts the kubelet as soon as its files exist.
const kubeletUnit = `cd /var/lib/kubelet
until [ -s config.yaml ] && [ -s kubeadm-flags.env ]; do sleep 0.02; done
while :; do
  . ./kubeadm-flags.env
  kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
    --config=$PWD/config.yaml $KUBELET_KUBEADM_ARGS
  sleep 0.1
done`

// mountPoints replaces the paths that kubeadm's pods mount, where the host shares them with this machine in a way that runc is not allowed
// to mount again.
const mountPoints = `for dir in /etc/ssl/certs /etc/ca-certificates /etc/pki /usr/share/ca-certificates /usr/local/share/ca-certificates; do
  [ ! -d $dir ] || mount -t tmpfs tmpfs $dir
done
mkdir /lib.own; ln -s /usr/lib/* /lib.own; rm -f /lib.own/modules; mkdir /lib.own/modules; ln -sfn lib.own /lib
`

// byKubeadm measures kubeadm: init, and then both joins in parallel, on hosts that already have all the images.
func (b *bench) byKubeadm(ctx context.Context) (figures, error) {
	images, err := b.kubeadmImages(ctx)
	program, _, programErr := b.cache.Blobs().PutFile(b.kubeadm)
	if err := errors.Join(err, programErr); err != nil {
		return nil, err
	}
	return b.onBareHosts(ctx, "kubeadm", func(h *bare) (figures, error) {
		first := h.nodes[0]
		err := inParallel(ctx, len(h.nodes), func(ctx context.Context, i int) error {
			n, registration := h.nodes[i], fmt.Sprintf(kubeadmRegistration, h.nodes[i].address)
			config, own := fmt.Sprintf(kubeadmInit, first.address, b.release.Version, registration), images
			if i > 0 {
				config, own = fmt.Sprintf(kubeadmJoin, first.address, registration), images[:1]
			}
			_, err := on(ctx, n.Host, strings.NewReader(config),
				mountPoints+fmt.Sprintf("cat >/etc/kubeadm.yaml; mkdir -p /var/lib/kubelet; ln -s %s/%s %s/kubeadm", agentapi.SharedBlobDir, program, agentapi.BinDir))
			return errors.Join(err, n.load(ctx, own), n.start(ctx, "kubelet", kubeletUnit))
		})
		if err := errors.Join(err, b.rest(ctx)); err != nil {
			return nil, err
		}

		clock := startClock()
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			if _, err := on(ctx, first.Host, nil, "kubeadm init --config /etc/kubeadm.yaml"); err != nil {
				return err
			}
			clock.mark("initialized")
			return inParallel(ctx, len(h.nodes)-1, func(ctx context.Context, i int) error {
				return h.nodes[i+1].start(ctx, "kubeadm", "kubeadm join --config /etc/kubeadm.yaml --ignore-preflight-errors=all")
			})
		})
		var config *rest.Config
		err = until(ctx, pollEvery, func() error {
			text, err := os.ReadFile(filepath.Join(first.RootDir(), "etc/kubernetes/super-admin.conf"))
			if err == nil {
				config, err = clientcmd.RESTConfigFromKubeConfig(text)
			}
			return err
		})
		if err == nil {
			err = awaitAPI(ctx, h.reach(config))
		}
		if err != nil {
			return nil, errors.Join(err, group.Wait())
		}
		group.Go(func() error { return h.applyDNS(ctx, config) })
		got, err := b.finish(ctx, clock, rest.CopyConfig(config), h.dir, len(h.nodes))
		return got, errors.Join(err, group.Wait())
	})
}
