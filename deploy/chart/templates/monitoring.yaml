{{- define "drayard.monitoringMetadata" -}}
namespace: {{ .Release.Namespace }}
labels: {{- merge (include "drayard.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "drayard.monitoringMetadata" . | nindent 2 }}
  name: drayard
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: drayard}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: drayard-$1
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "drayard.monitoringMetadata" . | nindent 2 }}
  name: drayard
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "drayard.monitoringMetadata" . | nindent 2 }}
  name: drayard-gpus
spec: {{- .Files.Get "monitoring/gpus.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "drayard.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
  name: drayard-dashboard
data:
  drayard.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
