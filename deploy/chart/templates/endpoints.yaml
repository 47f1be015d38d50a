{{- if and .Values.drivers.network .Values.controller.enabled }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "endpoints") }}
# Whoever writes EndpointSlices can divert any Service, so the two policies below confine this.
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [services, pods], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch]}
{{ include "drayard.policy" (dict "root" . "name" "controller-endpoints") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        resources: [endpointslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
    {{- if .Values.hold.enabled }}
    # The policies drayard-hold-* judge the slices that lead to the proxy, and those of Kubernetes.
    - name: not-about-the-proxy
      expression: >-
        ![object, oldObject].all(side, side == null
        || side.metadata.?labels[?"endpointslice.kubernetes.io/managed-by"].orValue("")
        in ["hold.drayard.io", "endpointslice-controller.k8s.io"])
    {{- end }}
  validations:
    - expression: >-
        [object, oldObject].all(side, side == null
        || side.metadata.?labels[?"endpointslice.kubernetes.io/managed-by"].orValue("") == "drayard.io")
      message: the controller may write only its own EndpointSlices
      reason: Forbidden
    # So the garbage collector removes one that was written for a Service that is yet to come.
    - expression: >-
        object == null || object.metadata.?ownerReferences.orValue([]).map(o, [o.apiVersion, o.kind, o.name])
        == [["v1", "Service", object.metadata.?labels[?"kubernetes.io/service-name"].orValue("")]]
      message: an EndpointSlice of the controller must be owned by its Service alone
      reason: Forbidden
---
# The policy is evaluated once for each Service in the EndpointSlice's namespace. Helm keeps it,
# since the API server stops watching Services for good when their last binding goes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-services
  labels: {{- include "drayard.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: drayard-controller-services
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
  matchResources:
    objectSelector:
      matchLabels: {endpointslice.kubernetes.io/managed-by: drayard.io}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-services
  labels: {{- include "drayard.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Service}
  matchConstraints:
    resourceRules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [CREATE, UPDATE]}
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  validations:
    - expression: >-
        params.metadata.name != object.metadata.?labels[?"kubernetes.io/service-name"].orValue("")
        || (params.metadata.?annotations[?"drayard.io/network"].hasValue()
        && params.spec.?clusterIP.orValue("") == "None" && size(params.spec.?selector.orValue({})) == 0)
      message: the controller may give endpoints only to a headless Service that has drayard.io/network and no selector
      reason: Forbidden
{{- end }}
