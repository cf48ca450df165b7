# A network plugin for hosts on one /24: a bridge per node, whose range follows from the node's address.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni, namespace: kube-system}
spec:
  selector: {matchLabels: {app: cni}}
  template:
    metadata: {labels: {app: cni}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: conf, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}]
      containers:
        - name: cni
          image: BUSYBOX
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          volumeMounts: [{name: conf, mountPath: /conf}]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
          command:
            - sh
            - -ec
            - |
              n=2
              while test $n -lt 255; do
                test $n = ${NODE##*.} || ip route replace 10.42.$n.0/24 via ${NODE%.*}.$n
                let n++
              done
              echo '{"cniVersion": "1.0.0", "name": "mine", "type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
                "ipam": {"type": "host-local", "subnet": "10.42.'${NODE##*.}'.0/24"}}' >/conf/mine.conf
              exec sleep 86400
