{{/*
A policy that is evaluated for a slice of the proxy, or one whose pods the controller withdraws,
once for each object of a kind in its namespace.
The caller goes on with `validations`. Takes a dict: root, apiVersion, kind and ifNone.

Helm leaves these at an uninstall, when they bind nobody. The API server stops watching a kind for
good when its last binding goes, and after the next install would judge by objects of the past.
*/}}
{{- define "drayard.holdPolicy" -}}
{{- $name := printf "drayard-hold-%ss" (lower .kind) -}}
{{- range $suffix, $label := dict "" "endpointslice.kubernetes.io/managed-by: hold.drayard.io" "-withdrawn" "service.kubernetes.io/headless: drayard" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}{{ $suffix }}
  labels: {{- include "drayard.labels" $.root | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: {{ $.ifNone }}}
  matchResources:
    objectSelector:
      matchLabels:
        {{ $label }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "drayard.labels" .root | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: {{ .apiVersion }}, kind: {{ .kind }}}
  matchConstraints:
    resourceRules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [CREATE, UPDATE]}
  matchConditions: {{- include "drayard.fromController" .root | nindent 4 }}
    - name: does-not-put-pods-back
      expression: >-
        object.metadata.labels[?"endpointslice.kubernetes.io/managed-by"].orValue("") == "hold.drayard.io"
        || "service.kubernetes.io/headless" in object.metadata.labels
  variables:
    - name: service
      expression: object.metadata.labels["kubernetes.io/service-name"]
    - name: selector
      expression: object.metadata.annotations["drayard.io/selects"].split(",").map(pair, pair.split("="))
{{- end }}

{{- if .Values.hold.enabled }}
{{ include "drayard.policy" (dict "root" . "name" "hold-wakes") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets], operations: [UPDATE]}
  matchConditions:
    - name: from-the-proxy
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:drayard-hold"
  variables: {{- include "drayard.workloadSides" . | nindent 4 }}
    - name: records
      expression: variables.annotations.map(side, side[?"drayard.io/asleep"].orValue(""))
  validations:
    - expression: '"drayard.io/model-id" in variables.annotations[1]'
      message: the proxy may touch only a workload that has the annotation drayard.io/model-id
      reason: Forbidden
    - expression: >-
        {{- include "drayard.onlyScales" . | nindent 8 }}
        && variables.records[0] in ["", variables.records[1]]
        && (object.spec.replicas == oldObject.spec.replicas || oldObject.spec.replicas == 0
          && variables.records[1].matches('"replicas": *' + string(object.spec.replicas) + '[^0-9]'))
      message: the proxy may only wake a sleeping workload, to its earlier size
      reason: Forbidden
{{ include "drayard.policy" (dict "root" . "name" "hold-slices") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [CREATE, UPDATE, DELETE]}
  variables:
    - name: managers
      expression: >-
        [object, oldObject].filter(side, side != null).map(side,
        side.metadata.?labels[?"endpointslice.kubernetes.io/managed-by"].orValue(""))
    - name: fromController
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:drayard-controller"
    - name: writesOurs
      expression: object != null && variables.managers[0] == "hold.drayard.io"
    - name: labels
      expression: "[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})]"
    - name: annotations
      expression: "[object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]"
    - name: onlyWithdraws
      expression: >-
        request.operation == "UPDATE"
        && variables.managers[1] == "endpointslice-controller.k8s.io"
        && variables.labels.all(side, side.all(key, key == "service.kubernetes.io/headless"
          ? side[key] == "drayard" : variables.labels[0][?key] == variables.labels[1][?key]))
        && variables.annotations.all(side, side.all(key,
          key == "drayard.io/selects" || variables.annotations[0][?key] == variables.annotations[1][?key]))
        && ["endpoints", "ports"].all(key, dyn(object)[?key] == dyn(oldObject)[?key])
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
  matchConditions:
    - name: from-the-controller-or-about-the-proxy
      expression: >-
        request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:drayard-controller" || (object != null
        && object.metadata.?labels[?"endpointslice.kubernetes.io/managed-by"].orValue("") == "hold.drayard.io")
  validations:
    # The proxy does what such a slice says: it takes the port, and wakes the workloads.
    - expression: variables.fromController
      message: only Drayard's controller may write an EndpointSlice of hold.drayard.io
      reason: Forbidden
    - expression: >-
        variables.onlyWithdraws || variables.managers.all(manager, manager == variables.managers[0]
        && manager in ["hold.drayard.io"{{ if .Values.drivers.network }}, "drayard.io"{{ end }}])
      message: the controller may write only its own EndpointSlices
      reason: Forbidden
    - expression: >-
        !variables.writesOurs
        || object.metadata.?ownerReferences.orValue([]).map(o, [o.kind, o.name]) == [["ClusterRole", "drayard-hold"]]
        && object.ports.all(port, port.port >= 20000 && port.port < 30000)
        && (!has(object.endpoints) || dyn(object.endpoints) == null || object.endpoints.all(endpoint,
          dyn(endpoint)[?"targetRef"][?"namespace"].orValue("") == "{{ .Release.Namespace }}"))
      message: a slice of the proxy must be owned by the ClusterRole drayard-hold, and name the proxy's pods and ports
      reason: Forbidden
{{ include "drayard.holdPolicy" (dict "root" . "apiVersion" "v1" "kind" "Service" "ifNone" "Deny") }}
  validations:
    - expression: >-
        params.metadata.name != variables.service
        || !(params.spec.?clusterIP.orValue("") in ["", "None"]) && size(params.spec.?selector.orValue({})) > 0
        && variables.selector.all(pair, params.spec.selector[?pair[0]].orValue("=") == pair[1])
      message: the controller may divert only a Service that has a cluster IP, and the selector that the slice states
      reason: Forbidden
{{- range $kind := list "Deployment" "StatefulSet" }}
{{ include "drayard.holdPolicy" (dict "root" $ "apiVersion" "apps/v1" "kind" $kind "ifNone" "Allow") }}
  validations:
    - expression: >-
        params.spec.replicas == 0
        || variables.selector.exists(pair, params.spec.template.metadata.?labels[?pair[0]].orValue("=") != pair[1])
        || variables.service in params.metadata.?annotations[?"drayard.io/hold"].orValue("").findAll("[^,\\s]+")
      messageExpression: '"the Service selects {{ lower $kind }}/" + params.metadata.name + ", which does not name it in drayard.io/hold"'
      reason: Forbidden
{{- end }}
{{ include "drayard.holdPolicy" (dict "root" . "apiVersion" "v1" "kind" "Pod" "ifNone" "Allow") }}
  validations:
    - expression: >-
        variables.selector.exists(pair, params.metadata.?labels[?pair[0]].orValue("=") != pair[1])
        || params.status.?phase.orValue("") in ["Succeeded", "Failed"]
        || params.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ["ReplicaSet", "StatefulSet"])
      messageExpression: '"the Service selects pod/" + params.metadata.name + ", which belongs to no Deployment or StatefulSet"'
      reason: Forbidden
{{- end }}
