# Files, environment variables and config patches, for the cluster and for one pool. See docs/configuration.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: admission
  labels:
    slipway.dev/config: "true"
data:
  config.yaml: |
    apiVersion: apiserver.config.k8s.io/v1
    kind: AdmissionConfiguration
    plugins:
      - name: PodSecurity
        configuration:
          apiVersion: pod-security.admission.config.k8s.io/v1
          kind: PodSecurityConfiguration
          defaults: {enforce: baseline}
          exemptions: {namespaces: [kube-system]}
---
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: configured
spec:
  controlPlane:
    machine: {driver: sandbox}
  files:
    - path: /etc/kubernetes/admission/config.yaml
      roles: [controlplane]
      contentFrom:
        configMapKeyRef: {name: admission, key: config.yaml}
  components:
    apiServer:
      args:
        admission-control-config-file: /etc/kubernetes/admission/config.yaml
      repeatedArgs:
        - name: service-account-issuer
          values: ["https://issuer.example.com", "https://kubernetes.default.svc.cluster.local"]
      env:
        - {name: GOMEMLIMIT, value: 2GiB}
    scheduler:
      removeArgs: [profiling]
    kubelet:
      configPatch: |
        containerLogMaxSize: 50Mi
  pools:
    - name: large
      machine: {driver: sandbox}
      components:
        kubelet:
          configPatch: |
            maxPods: 250
        containerd:
          configPatch: |
            [plugins."io.containerd.grpc.v1.cri"]
            max_concurrent_downloads = 10
