spec:
  version: "1.33.4"
  approval: Manual
  deletionProtection: true
  endpoint: {host: api.example.com, extraSANs: [b.example.com, a.example.com]}
  network: {podCIDRs: [10.200.0.0/16], serviceCIDRs: [10.201.0.0/16], domain: example.internal}
  controlPlane: {replicas: 2, machine: {driver: idle, config: {size: large}}}
  etcd:
    replicas: 3
    machine: {driver: idle}
    components: {kubelet: {args: {v: "3"}}}
  pools:
    - name: web
      replicas: 3
      labels: {tier: web}
      taints: [{key: web, effect: NoSchedule}]
      machine: {driver: idle, credentialSecret: credential}
      files: [{path: /etc/web.conf, content: "<web>"}]
      components: {kubelet: {args: {max-pods: "50"}}}
    - name: batch
      autoscale: {min: 1, max: 4}
      machine: {driver: idle}
  files:
    - {path: /etc/z.conf, contentFrom: {secretKeyRef: {name: config, key: value}}, roles: [worker, controlplane]}
    - {path: /etc/a.conf, contentFrom: {configMapKeyRef: {name: config, key: value}}, mode: "0640"}
  components:
    apiServer:
      args: {v: "2"}
      env:
        - {name: SECOND, valueFrom: {secretKeyRef: {name: config, key: value}}}
        - {name: FIRST, value: inline}
want:
  applied: "ce99d9b92a5e080a"
  copied: "ffaecd815900ee09"
  guards: "535e06c8e1291e5c"
  membership: "0fba3e4d143cdd26"
  plan: "4b51ea7f72dcd254"
  recovery: "fdf97bc6bb953b44"
  spec: "972d38ef2e7cd9dd"
