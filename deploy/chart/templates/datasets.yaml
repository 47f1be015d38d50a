{{- if .Values.drivers.storage }}
{{- /* It stays with the CRD, or a Dataset written after a rollback would be filled after the next upgrade. */}}
{{ include "drayard.policy" (dict "root" . "name" "dataset-authors" "keep" true) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [lvm.drayard.io], apiVersions: ["*"], resources: [datasets], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: writes-a-spec
      expression: oldObject == null || dyn(object.spec) != dyn(oldObject.spec)
  validations:
    - expression: authorizer.group("").resource("pods").namespace(request.namespace).check("create").allowed()
      messageExpression: >-
        "a Dataset runs a pod, and " + request.userInfo.username + " may not create pods in the namespace " + request.namespace
      reason: Forbidden
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-datasets-{{ $role }}
  labels: {{- include "drayard.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [lvm.drayard.io], resources: [datasets], verbs: [{{ $verbs }}]}
{{- end }}
{{- if .Values.controller.enabled }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "datasets") }}
rules:
  - {apiGroups: [lvm.drayard.io], resources: [datasets], verbs: [get, list, watch]}
  - {apiGroups: [lvm.drayard.io], resources: [datasets/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- $namespaces := list }}
{{- range $section, $keys := .Values.controller.config }}
{{- if eq (lower $section) "datasets" }}
{{- range $key, $value := $keys }}{{ if and (eq (lower $key) "namespaces") $value }}{{ $namespaces = $value }}{{ end }}{{ end }}
{{- end }}
{{- end }}
{{- range $namespace := uniq $namespaces }}
{{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" $namespace) }}
{{- fail (printf "controller.config.datasets.namespaces: %q is not a namespace's name; list each one, with no wildcard" $namespace) }}
{{- else if eq $namespace $.Release.Namespace }}
{{- fail (printf "controller.config.datasets.namespaces: a pod in %s could act as an agent; keep Datasets in another namespace" $namespace) }}
{{- end }}
{{ include "drayard.grant" (dict "root" $ "to" "controller" "name" "fill-pods" "namespace" (quote $namespace)) }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
{{- end }}
{{ include "drayard.policy" (dict "root" . "name" "controller-pods") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, DELETE]}
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  validations:
    - expression: >-
        (request.operation == "DELETE" ? oldObject : object).metadata.?ownerReferences.orValue([])
        .exists(owner, owner.kind == "Dataset" && owner.apiVersion.startsWith("lvm.drayard.io/"))
      message: the controller may create and delete only the pods that fill Datasets
      reason: Forbidden
{{- end }}
{{- end }}
