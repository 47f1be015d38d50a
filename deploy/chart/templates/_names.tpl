{{/*
Objects have fixed names: a driver's name is unique in a cluster, so there is one release at most.
*/}}

{{- define "drayard.labels" -}}
app.kubernetes.io/name: drayard
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the component: "agent" or "controller". */}}
{{- define "drayard.selector" -}}
app.kubernetes.io/name: drayard
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "drayard.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The drivers that are on, as the --drivers flag takes them. */}}
{{- define "drayard.drivers" -}}
{{- $on := list }}
{{- range $name := list "network" "storage" "gpu" }}
{{- if get $.Values.drivers $name }}{{ $on = append $on $name }}{{ end }}
{{- end }}
{{- join "," $on | required "every driver is off: set drivers.network, drivers.storage or drivers.gpu to true" }}
{{- end }}
