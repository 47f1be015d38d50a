{{- if and .Values.drivers.network .Values.controller.enabled }}
{{- $driver := "cni.dra.networking.x-k8s.io" }}
# Each sticky address is a device of this class. The webhook below writes it into claims.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: reserved-address.drayard.io
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == {{ quote $driver }}
          && device.attributes[{{ quote $driver }}].type == "reserved-address"
  {{- with get .Values.deviceClasses.config "network.drayard.io" }}
  config: {{- toYaml . | nindent 4 }}
  {{- end }}
{{ include "drayard.webhook" (dict "root" . "name" "sticky") }}
    # A claim that misses it still gets its pod's address, as long as the pool has room.
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE]}
    matchConditions:
      - name: for-a-pod-with-an-ordinal
        expression: object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == "Pod" && o.name.matches("-[0-9]+$"))
      - name: for-a-network
        expression: >-
          type(object.?spec.?devices.?requests.orValue([])) == list && object.?spec.?devices.?requests.orValue([])
          .exists(r, r.?exactly.?deviceClassName.orValue("") == "network.drayard.io")
{{ include "drayard.policy" (dict "root" . "name" "reserved-addresses") }}
  # Another's claim on the device would get no address from it, but would keep its pod waiting.
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE]}
  variables:
    # Where a claim has no requests, the field is null and not absent.
    - name: requests
      expression: dyn(object).?spec.?devices.?requests.orValue([])
    - name: own
      expression: >-
        object.metadata.?ownerReferences.orValue([]).filter(o, o.kind == "Pod").map(o,
        'device.attributes["{{ $driver }}"].podNamespace == "' + request.namespace
        + '" && device.attributes["{{ $driver }}"].podName == "' + o.name + '"')
  validations:
    - expression: >-
        (type(variables.requests) == list ? variables.requests : [])
        .all(r, (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([])).all(ask,
          ask.deviceClassName != "reserved-address.drayard.io"
          || ask.?selectors[?0].?cel.?expression.orValue("") in variables.own))
      message: >-
        the class reserved-address.drayard.io is filled in for a StatefulSet's pod; ask for the class network.drayard.io
      reason: Forbidden
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "reservations") }}
rules:
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  {{- if include "drayard.multus" . }}
  - {apiGroups: [whereabouts.cni.cncf.io], resources: [ippools], verbs: [list, patch]}
  {{- end }}
{{ include "drayard.policy" (dict "root" . "name" "controller-addresses") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        resources: [ipaddresses]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  variables:
    - name: sides
      expression: '[object, oldObject].filter(side, side != null)'
  validations:
    - expression: >-
        variables.sides.all(side, side.spec.parentRef.resource == "pods"
        && side.metadata.?labels[?"ipaddress.kubernetes.io/managed-by"].orValue("") == "drayard.io")
        && !variables.sides[0].metadata.?annotations[?"drayard.io/node-name"].hasValue()
      message: the controller may make, vacate and free only reservations, and free none that a node holds
      reason: Forbidden
{{ include "drayard.policy" (dict "root" . "name" "whereabouts-leases") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [whereabouts.cni.cncf.io], apiVersions: ["*"], resources: [ippools], operations: [UPDATE]}
  validations:
    - expression: >-
        !oldObject.metadata.?annotations[?"drayard.io/taken-over"].hasValue()
        || object.?spec.?allocations.orValue({}).all(offset,
        oldObject.?spec.?allocations[?offset] == object.spec.allocations[?offset])
      message: a pool of Drayard has taken this range over, so Whereabouts may only release its leases
      reason: Forbidden
    - expression: >-
        request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:drayard-controller"
        || object.?spec == oldObject.?spec && {{ include "drayard.sameOwnersAndLabels" . }}
      message: the controller may only annotate an IPPool
      reason: Forbidden
{{- end }}
