{{- if .Values.drivers.storage }}
{{- $domain := include "drayard.setting" (list .Values.config "topolvm-domain") | default "topolvm.io" | lower }}
{{- /* While the name is TopoLVM's, PVCs stay off. An upgrade after TopoLVM is gone takes it. */}}
{{- $present := lookup "storage.k8s.io/v1" "CSIDriver" "" $domain }}
{{- if or (not $present) (eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $present) "drayard") }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ $domain }}
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  attachRequired: false
  podInfoOnMount: true
  storageCapacity: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent, Ephemeral]
{{- end }}
{{ include "drayard.grant" (dict "root" . "to" "agent" "name" "storage") }}
rules:
  - {apiGroups: [lvm.drayard.io], resources: [logicalvolumes], verbs: [list, watch]}
  - {apiGroups: [lvm.drayard.io], resources: [logicalvolumes/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
  # It looks once more before it removes a volume.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
{{ include "drayard.grant" (dict "root" . "to" "agent" "name" "topolvm") }}
# What `drayard doctor` reads in an agent's pod, to say whether TopoLVM can be stopped.
rules:
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [topolvm.io, topolvm.cybozu.com], resources: [logicalvolumes], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [drayard-controller], verbs: [list]}
{{- if .Values.policies.confineAgents }}
{{ include "drayard.policy" (dict "root" . "name" "agent-volumes") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [lvm.drayard.io]
        apiVersions: ["*"]
        resources: [logicalvolumes/status]
        operations: [UPDATE]
  matchConditions: {{- include "drayard.fromAgent" . | nindent 4 }}
  variables: {{- include "drayard.agentNode" . | nindent 4 }}
  validations:
    - expression: oldObject.spec.nodeName == variables.node
      messageExpression: >-
        "the agent of node '" + variables.node + "' may report only on that node's volumes"
      reason: Forbidden
{{- end }}
{{- if .Values.controller.enabled }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "provisioner") }}
rules:
  - {apiGroups: [lvm.drayard.io], resources: [logicalvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotcontents], verbs: [get, list, watch, patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get]}
  # To count what else the pod of a PVC will take.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list]}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "capacity" "namespace" .Release.Namespace) }}
rules:
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, patch, delete]}
{{ include "drayard.policy" (dict "root" . "name" "controller-snapshots") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [snapshot.storage.k8s.io]
        apiVersions: ["*"]
        resources: [volumesnapshots, volumesnapshotcontents, volumesnapshotcontents/status]
        operations: [UPDATE]
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  validations:
    - expression: >-
        object.spec == oldObject.spec && (request.resource.resource == "volumesnapshots"
        || dyn(object.spec).driver in ["topolvm.io", "topolvm.cybozu.com"])
      message: the controller may change no snapshot's spec, and no content of another CSI driver
      reason: Forbidden
    - expression: {{ include "drayard.sameOwnersAndLabels" . }}
      message: the controller may change no snapshot's owners or labels
      reason: Forbidden
{{ include "drayard.policy" (dict "root" . "name" "controller-pvcs") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [UPDATE]}
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  validations:
    - expression: object.spec == oldObject.spec && {{ include "drayard.sameOwnersAndLabels" . }}
      message: the controller may change only a PVC's annotations, finalizers and status
      reason: Forbidden
{{ include "drayard.webhook" (dict "root" . "name" "data-sources") }}
    # Without it the provisioner sends the PVC to its source's node, a moment later.
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE]}
    matchConditions:
      - name: is-a-restore-or-a-clone
        expression: >-
          [object.spec.?dataSource.?kind.orValue(""), object.spec.?dataSourceRef.?kind.orValue("")]
          .exists(kind, kind in ["VolumeSnapshot", "PersistentVolumeClaim"])
{{- if has (include "drayard.setting" (list .Values.controller.config "scheduling" "enabled") | lower) (list "true" "1") }}
{{ include "drayard.webhook" (dict "root" . "name" "scheduling") }}
    # The sums only help the scheduler. Without them the provisioner still refuses what does not fit.
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: has-volumes
        expression: >-
          object.spec.?volumes.orValue([]).exists(v, has(v.persistentVolumeClaim) || has(v.ephemeral)
          || v.?csi.?driver.orValue("") == {{ quote $domain }})
{{- end }}
{{- end }}
{{- end }}
