{{- if .Values.controller.enabled }}
{{- $settings := .Release.Namespace }}
{{- range .Values.controller.env }}
{{- if and (eq .name "DRAYARD_CONFIG_NAMESPACE") .value }}{{ $settings = .value }}{{ end }}
{{- end }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "idle" "namespace" $settings) }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [model-scale-to-zero-config, wva-model-scale-to-zero-config]
    verbs: [list, watch]
  # A server-side apply names its object, so here `create` is held to the name too.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [drayard-idle-report]
    verbs: [create, patch]
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "idle") }}
rules:
  # The scale subresource cannot write the size and the annotation that remembers it in one step.
  # The policy below narrows `patch` to those two.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list]
  # To count the GPUs that a workload gives back.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list]
{{ include "drayard.policy" (dict "root" . "name" "controller-workloads") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets]
        operations: [UPDATE]
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  variables: {{- include "drayard.workloadSides" . | nindent 4 }}
  validations:
    - expression: variables.annotations[1].exists(key, key in ["drayard.io/model-id", "drayard.io/asleep"])
      message: the controller may scale only a workload that has the annotation drayard.io/model-id
      reason: Forbidden
    - expression: >-
        {{- include "drayard.onlyScales" . | nindent 8 }}
      message: the controller may change only a workload's replicas and its annotation drayard.io/asleep
      reason: Forbidden
{{- end }}
