{{- if .Values.controller.enabled }}
{{- $pod := dict "root" . "component" "controller" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: drayard-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
data:
  config.yaml: | {{- toYaml .Values.controller.config | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: drayard-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  selector: {{- include "drayard.selector" "controller" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: 9443}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drayard-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "drayard.selector" "controller" | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drayard-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "drayard.selector" "controller" | nindent 6 }}
  template:
    metadata: {{- include "drayard.podMetadata" $pod | nindent 6 }}
    spec: {{- include "drayard.placement" $pod | nindent 6 }}
      {{- include "drayard.spread" "controller" | nindent 6 }}
      {{- include "drayard.nonRoot" . | nindent 6 }}
      containers:
        - name: controller
          image: {{ include "drayard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [controller, "--listen=:9471", "--https-listen=:9443"]
          env:
            - {name: DRAYARD_CONTROLLER_CONFIG, value: /etc/drayard/controller/config.yaml}
            - {name: DRAYARD_CONFIG, value: /etc/drayard/agent/config.yaml}
            {{- include "drayard.commonEnv" . | nindent 12 }}
            {{- with .Values.controller.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: https, containerPort: 9443}
            - {name: metrics, containerPort: 9471}
          {{- include "drayard.probes" . | nindent 10 }}
          # Keep answering until the API server has seen this replica leave the Service.
          lifecycle:
            preStop: {sleep: {seconds: 2}}
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          {{- include "drayard.confined" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/drayard/controller, readOnly: true}
            - {name: agent-config, mountPath: /etc/drayard/agent, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.controller.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: drayard-controller}}
        - {name: agent-config, configMap: {name: drayard-agent}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- with .Values.controller.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
