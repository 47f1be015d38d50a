{{- if .Values.controller.enabled }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "hold") }}
rules:
  # This is how the controller learns that the proxy is installed.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [drayard-hold], verbs: [list, watch]}
  {{- if .Values.hold.enabled }}
  # Whoever writes EndpointSlices can divert any Service, so the policies drayard-hold-* confine this.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, update, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  {{- end }}
{{- end }}
{{- if .Values.hold.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drayard-hold
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-hold
  labels: {{- include "drayard.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-hold}
subjects:
  - {kind: ServiceAccount, name: drayard-hold, namespace: {{ .Release.Namespace }}}
---
# It owns the slices that lead to the proxy, in every namespace, so they go when it goes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-hold
  labels: {{- include "drayard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  # The policy drayard-hold-wakes narrows this to ending a sleep.
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
