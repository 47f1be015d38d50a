apiVersion: v1
kind: ServiceAccount
metadata:
  name: drayard-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
{{ include "drayard.grant" (dict "root" . "to" "agent" "name" "core") }}
# RBAC cannot say "on its own node"; the policies named drayard-agent-* do.
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch]
  # Checked from Kubernetes 1.36 on, and harmless before.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [cni.dra.networking.x-k8s.io, lvm.drayard.io, gpu.drayard.io]
    verbs: ["associated-node:update", "associated-node:patch"]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # A pod says which claims its sandbox gets, and whether it has a user namespace.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- if .Values.drivers.network }}
  - apiGroups: [network.drayard.io]
    resources: [networks]
    verbs: [list, watch]
  # A namespace's labels say which networks its claims may join.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- if include "drayard.multus" . }}
{{ include "drayard.grant" (dict "root" . "to" "agent" "name" "network-status") }}
# For one annotation, on its own node's pods: the policy drayard-agent-pods allows nothing else.
rules:
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
{{- end }}
{{ include "drayard.grant" (dict "root" . "to" "agent" "name" "doctor") }}
# What `drayard doctor` reads when it runs in an agent's pod.
rules:
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [drayard-scheduler-guard]
    verbs: [get]
