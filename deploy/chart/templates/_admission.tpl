{{/*
An enforced ValidatingAdmissionPolicy named drayard-NAME. The caller goes on with the rest of `spec`.
Takes a dict: root and name.
*/}}
{{- define "drayard.policy" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-{{ .name }}
  labels: {{- include "drayard.labels" .root | nindent 4 }}
spec:
  policyName: drayard-{{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-{{ .name }}
  labels: {{- include "drayard.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
{{- end }}

{{/* A matchCondition that holds for the agents' requests alone. */}}
{{- define "drayard.fromAgent" -}}
- name: from-an-agent
  expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:drayard-agent"
{{- end }}

{{/* The variable `node`: where the pod runs that the token was issued to, or "" for any other token. */}}
{{- define "drayard.agentNode" -}}
- name: node
  expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
{{- end }}

{{/*
A webhook's clientConfig. Takes a dict: root and path. The controller fills in caBundle, in every
webhook configuration that is labelled drayard.io/inject-ca: "true".
*/}}
{{- define "drayard.clientConfig" -}}
service: {name: drayard-controller, namespace: {{ .root.Release.Namespace }}, path: {{ .path }}}
{{- end }}
