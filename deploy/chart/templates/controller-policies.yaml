{{- if .Values.controller.enabled }}
{{ include "drayard.policy" (dict "root" . "name" "controller-secret") }}
  # A Secret of another type could make Kubernetes put the agents' token in it.
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  validations:
    - expression: object.metadata.name == "drayard-controller-tls" && object.type == "kubernetes.io/tls"
      message: the controller may create only its TLS Secret
      reason: Forbidden
{{- if .Values.drivers.network }}
{{ include "drayard.policy" (dict "root" . "name" "controller-slices") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  variables:
    - name: spec
      expression: '(request.operation == "DELETE" ? oldObject : object).spec'
  validations:
    - expression: >-
        variables.spec.driver == "cni.dra.networking.x-k8s.io" && variables.spec.?nodeName.orValue("") == ""
      message: the controller may write only the slices of cluster-wide pools
      reason: Forbidden
{{- end }}
{{- if .Values.drivers.storage }}
{{ include "drayard.policy" (dict "root" . "name" "controller-volumes") }}
  # A PersistentVolume of another kind could name any folder of a node.
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [persistentvolumes]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  validations:
    - expression: >-
        (request.operation == "DELETE" ? oldObject : object).spec.?csi.?driver.orValue("")
        in ["topolvm.io", "topolvm.cybozu.com"]
      message: the controller may write only the PersistentVolumes of its CSI driver
      reason: Forbidden
{{- end }}
{{- end }}
