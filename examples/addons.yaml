# A cluster with a Helm chart, and a manifest that waits for it. Put the chart in charts/hello into a Secret first:
#
#   helm package examples/charts/hello
#   kubectl create secret generic hello-chart --type slipway.dev/addon --from-file hello-1.0.0.tgz
#
# A chart from a repository has repository, name and version in place of secret. See docs/charts.md.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: addons
spec:
  controlPlane:
    machine: {driver: sandbox}
  pools:
    - name: workers
      machine: {driver: sandbox}
  addons:
    - name: hello
      chart:
        secret: hello-chart
        namespace: hello
        values:
          greeting: Hello from Slipway
      timeout: 2m
    - name: links
      dependsOn: [hello]
      manifest: |
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: links, namespace: hello}
        data: {hello: "http://hello.hello"}
