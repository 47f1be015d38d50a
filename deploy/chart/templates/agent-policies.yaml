{{- if .Values.policies.confineAgents }}
{{- $drivers := `["cni.dra.networking.x-k8s.io", "lvm.drayard.io", "gpu.drayard.io"]` }}
{{ include "drayard.policy" (dict "root" . "name" "agent-slices") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions: {{- include "drayard.fromAgent" . | nindent 4 }}
  variables: {{- include "drayard.agentNode" . | nindent 4 }}
    # A slice's node and driver cannot change, so one side of an update speaks for both.
    - name: spec
      expression: '(request.operation == "DELETE" ? oldObject : object).spec'
  validations:
    - expression: variables.node != "" && variables.spec.?nodeName.orValue("") == variables.node
      messageExpression: >-
        "the agent of node '" + variables.node + "' may write only that node's slices"
      reason: Forbidden
    - expression: variables.spec.driver in {{ $drivers }}
      message: an agent may write only the slices of Drayard's drivers
      reason: Forbidden
{{ include "drayard.policy" (dict "root" . "name" "agent-node") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
  matchConditions: {{- include "drayard.fromAgent" . | nindent 4 }}
  variables: {{- include "drayard.agentNode" . | nindent 4 }}
    - name: ours
      expression: >-
        r"^(([a-z0-9-]+\.)*drayard\.io|capacity\.topolvm\.(io|cybozu\.com))/"
    {{- range $field := list "labels" "annotations" }}
    - name: {{ $field }}
      expression: >-
        [object.metadata.?{{ $field }}.orValue({}), oldObject.metadata.?{{ $field }}.orValue({})]
    {{- end }}
  validations:
    - expression: object.metadata.name == variables.node
      messageExpression: >-
        "the agent of node '" + variables.node + "' may change only that Node"
      reason: Forbidden
    - expression: >-
        object.?spec == oldObject.?spec
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      message: an agent may change only a Node's labels and annotations
      reason: Forbidden
    - expression: >-
        [variables.labels, variables.annotations].all(pair, pair.all(side, side.all(key,
          key.matches(variables.ours) || pair[0][?key] == pair[1][?key])))
      message: an agent may change only the labels and annotations of drayard.io and capacity.topolvm.io
      reason: Forbidden
    - expression: >-
        variables.annotations[0][?"drayard.io/cordons"] == variables.annotations[1][?"drayard.io/cordons"]
      message: an agent may not change its node's cordons
      reason: Forbidden
{{ include "drayard.policy" (dict "root" . "name" "agent-claims") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims/status]
        operations: [UPDATE]
  matchConditions: {{- include "drayard.fromAgent" . | nindent 4 }}
  variables: {{- include "drayard.agentNode" . | nindent 4 }}
  validations:
    - expression: >-
        object.?status.?allocation == oldObject.?status.?allocation
        && object.?status.?reservedFor == oldObject.?status.?reservedFor
        && object.?status.?devices.orValue([]).filter(d, !(d.driver in {{ $drivers }}))
        == oldObject.?status.?devices.orValue([]).filter(d, !(d.driver in {{ $drivers }}))
      message: an agent may change only its own drivers' entries in a claim's status.devices
      reason: Forbidden
    # The scheduler names the node in the allocation when any of its devices belongs to one node.
    - expression: >-
        variables.node != ""
        && oldObject.?status.?allocation.?nodeSelector.?nodeSelectorTerms.orValue([]).all(term,
          term.?matchFields.orValue([]).all(f, f.operator != "In" || variables.node in f.values))
      messageExpression: >-
        "the agent of node '" + variables.node + "' may report only on that node's claims"
      reason: Forbidden
{{- /* Also while Multus's annotations are not served, so that it is in force before the right is. */}}
{{ include "drayard.policy" (dict "root" . "name" "agent-pods") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/status]
        operations: [UPDATE]
  matchConditions: {{- include "drayard.fromAgent" . | nindent 4 }}
  variables: {{- include "drayard.agentNode" . | nindent 4 }}
    - name: annotations
      expression: >-
        [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]
  validations:
    - expression: variables.node != "" && oldObject.spec.?nodeName.orValue("") == variables.node
      messageExpression: >-
        "the agent of node '" + variables.node + "' may annotate only that node's pods"
      reason: Forbidden
    - expression: >-
        object.?status == oldObject.?status
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?generateName == oldObject.metadata.?generateName
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && variables.annotations.all(side, side.all(key,
          key == "k8s.v1.cni.cncf.io/network-status"
          || variables.annotations[0][?key] == variables.annotations[1][?key]))
      message: an agent may change only a pod's annotation k8s.v1.cni.cncf.io/network-status
      reason: Forbidden
{{- end }}
