spec:
  version: v1.34.3
  controlPlane: {machine: {driver: idle}}
  addons:
    - name: db
      chart:
        repository: https://charts.example.com
        name: db
        version: 1.2.3
        namespace: data
        values: {z: 1, a: {b: true}}
        valuesSecret: values
        credentialSecret: registry
want:
  plan: "87a9f936a01fbba2"
