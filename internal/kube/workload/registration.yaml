apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "slipway:register-nodes"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:register-nodes"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: slipway-register-nodes}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE]}
  matchConditions:
    - {name: kubelet, expression: "request.userInfo.username.startsWith('system:node:')"}
  validations:
    - expression: >-
        request.userInfo.username == 'system:node:' + object.metadata.name &&
        authorizer.group('slipway.dev').resource('nodes').name(object.metadata.name).check('register').allowed()
      messageExpression: "'the cluster has no Machine named ' + object.metadata.name + ', so its kubelet may not register'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: slipway-register-nodes}
spec: {policyName: slipway-register-nodes, validationActions: [Deny]}
