{{- if .Values.controller.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drayard-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "core" "namespace" .Release.Namespace) }}
rules:
  # RBAC cannot hold `create` to a name; the policy drayard-controller-secret does.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [drayard-controller-tls]
    verbs: [get, list, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [drayard-controller]
    verbs: [get, update]
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "core") }}
rules:
  # A feature that has a webhook adds `patch` on that one configuration, by name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}
