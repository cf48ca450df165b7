apiVersion: v2
name: slipway
description: Creates, updates, repairs and deletes Kubernetes clusters from a short declarative spec
type: application
version: 0.1.0
appVersion: "0.1.0"
# ValidatingAdmissionPolicy is stable since 1.30.
kubeVersion: ">=1.30.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
