{{- if .Values.controller.enabled }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "profiles") }}
rules:
  # A profile is in its pod's namespace, and the pod chooses the name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get]
{{ include "drayard.webhook" (dict "root" . "name" "profiles") }}
    # A pod that asks for a profile must not start without it. No other pod comes here.
    failurePolicy: Fail
    objectSelector:
      matchExpressions:
        - {key: drayard.io/profile, operator: Exists}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
{{- end }}
