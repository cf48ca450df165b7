apiVersion: v2
name: slipway
description: Creates, changes, repairs and deletes Kubernetes clusters from a short spec
type: application
version: 0.1.0
appVersion: "0.1.0"
# Admission policies came with 1.30.
kubeVersion: ">=1.30.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
