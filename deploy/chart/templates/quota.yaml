{{- /* The requests that a DeviceQuota may refuse. Other writes to these objects never wait for the controller. */}}
{{- define "drayard.quotaRules" -}}
- {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE]}
- {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims/status], operations: [UPDATE]}
{{- if .Values.drivers.storage }}
- {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
- {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE, UPDATE]}
- {apiGroups: [lvm.drayard.io], apiVersions: [v1alpha1], resources: [datasets], operations: [CREATE, UPDATE]}
{{- end }}
{{- end }}
{{- define "drayard.quotaConditions" -}}
- name: a-claim-is-made-or-allocated
  expression: >-
    request.resource.resource != "resourceclaims" || request.operation == "CREATE"
    || (object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue())
- name: a-pod-has-an-inline-volume
  expression: >-
    request.resource.resource != "pods"
    || object.spec.?volumes.orValue([]).exists(v, v.?csi.?driver.orValue("") in ["topolvm.io", "topolvm.cybozu.com"])
- name: a-pvc-is-made-or-changes-its-size-or-class
  expression: >-
    request.resource.resource != "persistentvolumeclaims" || request.operation == "CREATE"
    || object.spec.?resources != oldObject.spec.?resources
    || object.spec.?storageClassName != oldObject.spec.?storageClassName
- name: a-dataset-is-made-or-changes-its-spec
  expression: >-
    request.resource.resource != "datasets" || request.operation == "CREATE" || object.spec != oldObject.spec
{{- end }}
{{- if .Values.controller.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: drayard-quota
  labels: {{- include "drayard.labels" . | nindent 4 }}
    drayard.io/inject-ca: {{ .Release.Namespace | quote }}
webhooks:
  # It selects no namespace. The controller keeps a copy that selects those with a DeviceQuota,
  # and whose path ends in a secret.
  - name: template.quota.drayard.io
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: DoesNotExist}]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: drayard-controller, namespace: {{ .Release.Namespace }}, path: /validate/quota}
    rules: {{- include "drayard.quotaRules" . | nindent 6 }}
    matchConditions: {{- include "drayard.quotaConditions" . | nindent 6 }}
---
# This closes a namespace from the instant that it has a quota until the webhook is asked about it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-new-quota
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  # Or the API server would refuse these requests in every namespace until it has found the CRD.
  failurePolicy: Ignore
  paramKind: {apiVersion: drayard.io/v1alpha1, kind: DeviceQuota}
  matchConstraints:
    resourceRules: {{- include "drayard.quotaRules" . | nindent 6 }}
  matchConditions: {{- include "drayard.quotaConditions" . | nindent 4 }}
  validations:
    - expression: params.?status.?used.hasValue()
      messageExpression: >-
        "DeviceQuota " + params.metadata.name + " is not counted yet; try again in a moment, and
        if this lasts, see that Drayard's controller runs"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-new-quota
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  policyName: drayard-new-quota
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
# Whoever may view a namespace may read its quotas. As with ResourceQuota, its admins may not change them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-view-quotas
  labels: {{- include "drayard.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [drayard.io], resources: [devicequotas], verbs: [get, list, watch]}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "quotas") }}
rules:
  - {apiGroups: [drayard.io], resources: [devicequotas], verbs: [list, watch]}
  - {apiGroups: [drayard.io], resources: [devicequotas/status], verbs: [patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [drayard-quota]
    verbs: [patch]
  # It watches these only once a quota exists.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, deviceclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes, persistentvolumeclaims, pods], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [lvm.drayard.io], resources: [datasets, logicalvolumes], verbs: [list, watch]}
{{- end }}
