# Users log in with the company's single sign-on (OIDC). docs/sign-on.md shows their kubeconfig.
apiVersion: slipway.dev/v1
kind: Cluster
metadata: {name: sign-on}
spec:
  controlPlane:
    machine: {driver: sandbox}
  pools:
    - name: workers
      machine: {driver: sandbox}
  files:
    - path: /etc/kubernetes/authentication/config.yaml
      roles: [controlplane]
      content: |
        apiVersion: apiserver.config.k8s.io/v1beta1
        kind: AuthenticationConfiguration
        jwt:
          - issuer:
              url: https://login.example.com
              audiences: [kubernetes]
            claimMappings:
              username: {claim: email, prefix: "oidc:"}
              groups: {claim: groups, prefix: "oidc:"}
  components:
    apiServer:
      args:
        authentication-config: /etc/kubernetes/authentication/config.yaml
  addons:
    - name: developers
      manifest: |
        apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        metadata: {name: developers-view}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
        subjects:
          - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "oidc:developers"}
