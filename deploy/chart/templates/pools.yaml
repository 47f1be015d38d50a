{{- if .Values.drivers.network }}
{{ include "drayard.grant" (dict "root" . "to" "agent" "name" "addresses") }}
# An IPAddress holds one address of a pool.
rules:
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [get, list, watch, create, patch, delete]}
{{- if .Values.policies.confineAgents }}
{{ include "drayard.policy" (dict "root" . "name" "agent-addresses") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        resources: [ipaddresses]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions: {{- include "drayard.fromAgent" . | nindent 4 }}
  variables: {{- include "drayard.agentNode" . | nindent 4 }}
    - name: sides
      expression: '[object, oldObject].filter(side, side != null)'
    - name: parent
      expression: variables.sides[0].spec.parentRef.resource
    - name: refusal
      expression: >-
        "the agent of node '" + variables.node + "' may take and free only that node's addresses"
    - name: metadata
      expression: variables.sides[0].metadata
  validations:
    - expression: >-
        variables.node != ""
        && variables.metadata.?labels[?"ipaddress.kubernetes.io/managed-by"].orValue("") == "drayard.io"
      messageExpression: variables.refusal
      reason: Forbidden
    - expression: variables.parent in ["resourceclaims", "pods", "nodes"]
      messageExpression: variables.refusal
      reason: Forbidden
    # An agent mends an IPAddress whose labels or owner were edited, but takes over no other's.
    - expression: >-
        request.operation != "UPDATE" || (variables.parent in ["resourceclaims", "pods"]
        && oldObject.metadata.?labels[?"ipaddress.kubernetes.io/managed-by"].orValue("drayard.io")
        == "drayard.io" && oldObject.metadata.?ownerReferences.orValue([]).all(o,
        o.kind + "/" + o.name == "Node/" + variables.node))
      messageExpression: variables.refusal
      reason: Forbidden
    - expression: >-
        variables.parent == "pods"
        || variables.metadata.?ownerReferences.orValue([]).map(o, o.kind + "/" + o.name)
        == ["Node/" + variables.node]
      messageExpression: variables.refusal
      reason: Forbidden
    # A pod's reservation has no owner. An agent makes, occupies or vacates one, for its own node.
    - expression: >-
        variables.parent != "pods" || (request.operation != "DELETE"
        && size(variables.metadata.?ownerReferences.orValue([])) == 0
        && variables.sides.exists(side,
        side.metadata.?annotations[?"drayard.io/node-name"].orValue("") == variables.node)
        && variables.sides.all(side,
        side.metadata.?annotations[?"drayard.io/node-name"].orValue(variables.node) == variables.node))
      messageExpression: variables.refusal
      reason: Forbidden
{{- end }}
{{- if .Values.controller.enabled }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "pools") }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
{{- end }}
