{{- if .Values.hold.enabled }}
{{- if not .Values.controller.enabled }}{{ fail "hold.enabled needs the controller: set controller.enabled to true" }}{{ end }}
{{- $pod := dict "root" . "component" "hold" }}
# Headless: the controller copies its endpoints into the slices of the Services that it diverts.
apiVersion: v1
kind: Service
metadata:
  name: drayard-hold
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  selector: {{- include "drayard.selector" "hold" | nindent 4 }}
  ports:
    - {name: metrics, port: 9472}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drayard-hold
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "drayard.selector" "hold" | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drayard-hold
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.hold.replicas }}
  selector:
    matchLabels: {{- include "drayard.selector" "hold" | nindent 6 }}
  template:
    metadata: {{- include "drayard.podMetadata" $pod | nindent 6 }}
    spec: {{- include "drayard.placement" $pod | nindent 6 }}
      {{- include "drayard.spread" "hold" | nindent 6 }}
      {{- include "drayard.nonRoot" . | nindent 6 }}
      # It ends as soon as no request is open. One may wait for its whole time, and then be answered.
      terminationGracePeriodSeconds: {{ add .Values.hold.timeoutSeconds 300 }}
      containers:
        - name: hold
          image: {{ include "drayard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - hold
            - --host=
            - --listen=:9472
            - --max-requests={{ int64 .Values.hold.maxRequests }}
            - --max-bytes={{ kindIs "string" .Values.hold.maxBytes | ternary .Values.hold.maxBytes (int64 .Values.hold.maxBytes) }}
            - --timeout={{ int64 .Values.hold.timeoutSeconds }}s
            {{- range .Values.hold.quietPaths }}
            - {{ printf "--quiet-path=%s" . | quote }}
            {{- end }}
          env: {{- include "drayard.commonEnv" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 9472}
          {{- include "drayard.probes" . | nindent 10 }}
          # Keep taking requests until the nodes have seen this replica leave the slices.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources: {{- toYaml .Values.hold.resources | nindent 12 }}
          {{- include "drayard.confined" . | nindent 10 }}
{{ include "drayard.webhook" (dict "root" . "name" "hold") }}
    # It sees only the slices whose pods are withdrawn, and must never hold up Kubernetes' own writes.
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [UPDATE]}
    objectSelector:
      matchLabels: {service.kubernetes.io/headless: drayard}
    matchConditions:
      - name: takes-the-label-off
        expression: '!("service.kubernetes.io/headless" in object.metadata.?labels.orValue({}))'
{{- end }}
{{- if or .Values.hold.enabled (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "drayard-hold") }}
---
# When the proxy goes, the garbage collector removes the slices. This sees to it that the Services then have pods.
apiVersion: batch/v1
kind: Job
metadata:
  name: drayard-wake-all
  namespace: {{ .Release.Namespace }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: {{ ternary "pre-delete" "pre-upgrade" .Values.hold.enabled }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  template:
    spec: {{- include "drayard.placement" (dict "root" . "component" "controller") | nindent 6 }}
      {{- include "drayard.nonRoot" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: wake
          image: {{ include "drayard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [idle, wake, --all, --all-namespaces]
          resources: {{- toYaml .Values.hold.resources | nindent 12 }}
          {{- include "drayard.confined" . | nindent 10 }}
{{- end }}
