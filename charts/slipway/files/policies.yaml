apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: slipway-protect-clusters}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [slipway.dev], apiVersions: ["*"], resources: [clusters], operations: [DELETE]}
  validations:
    - expression: "!oldObject.spec.?deletionProtection.orValue(false)"
      messageExpression: "'Cluster ' + oldObject.metadata.name + ' has deletionProtection; set it to false first'"
      reason: Forbidden
    - expression: "!oldObject.?status.?appliedGuards.?deletionProtection.orValue(false)"
      messageExpression: "'Cluster ' + oldObject.metadata.name + ' has deletionProtection until the edit that removes it is approved and applied; see `slipway why ' + oldObject.metadata.name + ' -n ' + oldObject.metadata.namespace + '`'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: slipway-protect-clusters}
spec: {policyName: slipway-protect-clusters, validationActions: [Deny]}
---
# This policy is evaluated for each Cluster in the namespace. It fails open, so that it
# never blocks the deletion of namespaces after Slipway is uninstalled.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: slipway-protect-namespaces}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: slipway.dev/v1, kind: Cluster}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE]}
  validations:
    - expression: "params.metadata.namespace != oldObject.metadata.name || !params.spec.?deletionProtection.orValue(false)"
      messageExpression: "'it holds Cluster ' + params.metadata.name + ', which has deletionProtection; set that to false first'"
      reason: Forbidden
    - expression: "params.metadata.namespace != oldObject.metadata.name || !params.?status.?appliedGuards.?deletionProtection.orValue(false)"
      messageExpression: "'it holds Cluster ' + params.metadata.name + ', which has deletionProtection until the edit that removes it is approved and applied; see `slipway why ' + params.metadata.name + ' -n ' + params.metadata.namespace + '`'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: slipway-protect-namespaces}
spec:
  policyName: slipway-protect-namespaces
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
# The finalizer "orphan" is the only sign of a deletion with --cascade=orphan, and the garbage collector
# removes it immediately. This policy keeps it until the server, which may be down, has recorded it in an annotation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: slipway-record-orphans}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [slipway.dev], apiVersions: ["*"], resources: [clusters, machines], operations: [UPDATE, DELETE]}
  matchConditions:
    - name: being-orphaned
      expression: >-
        has(oldObject.metadata.deletionTimestamp) &&
        ['orphan', 'slipway.dev/cleanup'].all(f, f in oldObject.metadata.?finalizers.orValue([]))
    - name: not-recorded
      expression: "oldObject.metadata.?annotations[?'slipway.dev/orphan'].orValue('false') == 'false'"
  validations:
    - expression: >-
        request.operation == 'DELETE'
        ? !has(request.options.propagationPolicy) || request.options.propagationPolicy == 'Orphan'
        : 'orphan' in object.metadata.?finalizers.orValue([]) || !('slipway.dev/cleanup' in object.metadata.?finalizers.orValue([]))
      message: it was deleted with --cascade=orphan, which the Slipway server has yet to record; see that the server runs
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: slipway-record-orphans}
spec: {policyName: slipway-record-orphans, validationActions: [Deny]}
