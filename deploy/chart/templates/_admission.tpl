{{/*
An enforced ValidatingAdmissionPolicy named drayard-NAME. The caller goes on with the rest of `spec`.
Takes a dict: root, name, and perhaps `keep`, for one that outlasts the release.
*/}}
{{- define "drayard.policy" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-{{ .name }}
  labels: {{- include "drayard.labels" .root | nindent 4 }}
  {{- if .keep }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec:
  policyName: drayard-{{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-{{ .name }}
  labels: {{- include "drayard.labels" .root | nindent 4 }}
  {{- if .keep }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec:
  failurePolicy: Fail
{{- end }}

{{/* A matchCondition that holds for the agents' requests alone. */}}
{{- define "drayard.fromAgent" -}}
- name: from-an-agent
  expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:drayard-agent"
{{- end }}

{{/* The same for the controller's. */}}
{{- define "drayard.fromController" -}}
- name: from-the-controller
  expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:drayard-controller"
{{- end }}

{{/*
CEL: whether an update leaves an object's owners and labels. With an owner that does not exist, the
garbage collector deletes the object, so whoever may set one needs no right to delete.
*/}}
{{- define "drayard.sameOwnersAndLabels" -}}
object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?labels == oldObject.metadata.?labels
{{- end }}

{{/* The variable `node`: where the pod runs that the token was issued to, or "" for any other token. */}}
{{- define "drayard.agentNode" -}}
- name: node
  expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
{{- end }}

{{/*
A MutatingWebhookConfiguration named drayard-NAME with one webhook, served at /mutate/NAME, and the
controller's right to keep its caBundle. The caller goes on with the webhook's `rules`, selectors and
failurePolicy, indented by four. Takes a dict: root, name, and perhaps a prefix for the configuration.
*/}}
{{- define "drayard.webhook" -}}
{{- $configuration := printf "%sdrayard-%s" (.prefix | default "") .name -}}
{{ include "drayard.grant" (dict "root" .root "to" "controller" "name" (printf "%s-webhook" .name)) }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $configuration }}]
    verbs: [patch]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $configuration }}
  labels: {{- include "drayard.labels" .root | nindent 4 }}
    drayard.io/inject-ca: {{ .root.Release.Namespace | quote }}
webhooks:
  - name: {{ .name }}.drayard.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: drayard-controller, namespace: {{ .root.Release.Namespace }}, path: /mutate/{{ .name }}}
{{- end }}

{{/* Not empty where the controller serves Multus's definitions and annotations. */}}
{{- define "drayard.multus" -}}
{{- if and .Values.controller.enabled .Values.drivers.network }}
{{- include "drayard.setting" (list .Values.controller.config "multus" "namespaces") }}
{{- end }}
{{- end }}
