{{/* What the pod specs share. Takes a dict: root and component. */}}
{{- define "drayard.placement" -}}
{{- $values := get .root.Values .component -}}
serviceAccountName: drayard-{{ .component }}
enableServiceLinks: false
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") $values.nodeSelector | toYaml | nindent 2 }}
{{- range $key := list "priorityClassName" "affinity" "tolerations" }}
{{- with get $values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a dict: root and component. No checksum of the config: both processes reload it. */}}
{{- define "drayard.podMetadata" -}}
{{- $values := get .root.Values .component -}}
labels: {{- merge (include "drayard.selector" .component | fromYaml) $values.podLabels | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "drayard.commonEnv" -}}
- {name: DRAYARD_DRIVERS, value: {{ include "drayard.drivers" . | quote }}}
- {name: DRAYARD_LOG_FORMAT, value: {{ .Values.log.format }}}
- {name: DRAYARD_LOG_LEVEL, value: {{ .Values.log.level }}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: POD_NAMESPACE
  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
{{- end }}

{{/*
Slow is not dead: a restart on a starved node only adds to its load. So any answer within a minute
counts, and only half an hour with none ends the process.
*/}}
{{- define "drayard.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 60
  failureThreshold: 1800
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 60
  timeoutSeconds: 60
  failureThreshold: 30
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Replicas on different nodes, where there are enough. Takes the component. */}}
{{- define "drayard.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "drayard.selector" . | nindent 8 }}
{{- end }}

{{/* For the pod, and for the container, of every process but the agent. */}}
{{- define "drayard.nonRoot" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- define "drayard.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
