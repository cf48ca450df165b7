# Removes an RKE1 node from a host. It runs as root, and changes nothing until all its checks have passed.
set -eu
refuse() { echo "$*" >&2; exit 1; }
[ ! -e /var/lib/slipway/owner ] || refuse "it is a Slipway machine; delete its Machine instead"
[ -d /etc/kubernetes/ssl ] || refuse "it has no /etc/kubernetes/ssl, so it is not an RKE1 node"
# RKE and the kubelet label their containers.
containers() { docker ps "$@" --format '{{.Names}} {{.Label "io.rancher.rke.container.name"}}{{.Label "io.kubernetes.pod.name"}}'; }
if docker info >/dev/null 2>&1; then
	others=$(containers | awk 'NF == 1')
	[ -z "$others" ] || refuse "Docker must be switched off, and runs containers that are not RKE's:" $others
	# Remove the kubelet first, or it would start the pods again.
	docker rm -f kubelet >/dev/null 2>&1 || true
	containers --all | awk 'NF > 1 {print $1}' | xargs -r docker rm -fv >/dev/null
fi
if [ -d /run/systemd/system ]; then
	for unit in docker.socket docker.service containerd.service; do systemctl disable --now $unit 2>/dev/null || true; done
fi
if grep -qsxE 'dockerd|containerd|kubelet' /proc/[0-9]*/comm; then refuse "Docker or the kubelet still runs; stop it, and run this again"; fi

# These are Docker's own, and are only moved aside.
for dir in /etc/containerd /opt/containerd /var/lib/containerd /run/containerd; do
	if [ -d $dir ] && [ ! -e $dir.before-slipway ]; then mv $dir $dir.before-slipway; fi
done
for link in cni0 flannel.1 vxlan.calico nodelocaldns weave; do ip link delete $link 2>/dev/null || true; done
if rules=$(iptables-save 2>/dev/null) && [ -n "$rules" ]; then
	echo "$rules" | grep -vE '(^:|-[Ajg] )(KUBE-|CNI-|FLANNEL|cali-|WEAVE)|"cali:' | iptables-restore
	# Docker has set this to DROP.
	iptables -P FORWARD ACCEPT
fi
# Empty /etc/kubernetes last, because a second run recognizes the node by it.
for dir in /var/lib/kubelet /var/lib/etcd /var/lib/cni /var/lib/calico /var/lib/rancher/rke /run/calico /run/flannel \
	/etc/cni /opt/cni /var/log/pods /var/log/containers /etc/kubernetes; do
	[ -d $dir ] || continue
	real=$(cd $dir && pwd -P)
	below() { awk -v dir="$real/" 'index($2, dir) == 1 {print $2}' /proc/self/mounts | sort -r; }
	below | while read -r point; do
		point=$(printf '%b' "$(echo "$point" | sed 's/\\/\\\\0/g')")
		mount --make-rslave "$point" && umount -l "$point" || true
	done
	[ -z "$(below)" ] || refuse "something stays mounted under $dir, so nothing there is deleted"
	find "$real" -xdev -mindepth 1 -delete
done
