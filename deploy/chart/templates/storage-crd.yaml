{{- if .Values.drivers.storage }}
# Deleting this, or any LogicalVolume, removes nothing from a disk: the controller writes the
# objects again from the PersistentVolumes.
# The schema keeps unknown fields and has no enums, so that a rollback to this chart loses nothing
# that a newer version wrote. The agent and the controller leave such an object alone.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logicalvolumes.lvm.drayard.io
  labels: {{- include "drayard.labels" . | nindent 4 }}
spec:
  group: lvm.drayard.io
  scope: Cluster
  names: {kind: LogicalVolume, plural: logicalvolumes, singular: logicalvolume}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      selectableFields:
        - jsonPath: .spec.nodeName
      additionalPrinterColumns:
        - {name: Namespace, type: string, jsonPath: .spec.claim.namespace}
        - {name: PVC, type: string, jsonPath: .spec.claim.name}
        - {name: Node, type: string, jsonPath: .spec.nodeName}
        - {name: Class, type: string, jsonPath: .status.deviceClass}
        - {name: Size, type: string, jsonPath: .status.size}
        - {name: Intent, type: string, jsonPath: .spec.intent}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Group, type: string, jsonPath: .status.volumeGroup, priority: 1}
        - {name: Source, type: string, jsonPath: .status.source, priority: 1}
        - {name: Dataset, type: string, jsonPath: .spec.dataset.name, priority: 1}
        - {name: Encrypted, type: boolean, jsonPath: .status.encrypted, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: The controller's request to a node's agent for the volume of one PersistentVolume, one snapshot or one copy of a Dataset.
          type: object
          x-kubernetes-preserve-unknown-fields: true
          required: [spec]
          properties:
            spec:
              description: What the controller asks for.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [nodeName, volumeID, intent, size]
              x-kubernetes-validations:
                - rule: self.nodeName == oldSelf.nodeName && self.volumeID == oldSelf.volumeID
                  message: a volume cannot move or change its name
                - rule: >-
                    self.intent == oldSelf.intent
                    || (self.intent != "Create" && oldSelf.intent != "Remove")
                  message: the intent goes only from Create to Keep to Remove
              properties:
                nodeName:
                  description: The node that has the volume.
                  type: string
                  minLength: 1
                  maxLength: 253
                volumeID:
                  description: >-
                    The name of the LV. It is also the handle of the PV or the snapshot, but the
                    handle of an encrypted PV has .luks after it.
                  type: string
                  maxLength: 127
                  pattern: "^[A-Za-z0-9+_][-A-Za-z0-9+_.]*$"
                intent:
                  description: >-
                    Create makes the volume. Keep holds from the moment that it may have data, and
                    never makes it again. Remove destroys it.
                  type: string
                  maxLength: 63
                size:
                  description: The size that the volume should have.
                  type: string
                  pattern: &quantity "^[0-9]{1,19}([kMGTPE]|[KMGTPE]i)?$"
                deviceClass: {type: string, description: "The device class. Empty means the default one."}
                optionClass: {type: string, description: "The lvcreate option class, if any."}
                content: {type: string, description: "ext4, xfs, btrfs or block."}
                source: {type: string, description: "The thin LV that it is a snapshot, a restore or a clone of."}
                encrypted: {type: boolean, description: Whether its content is to be inside LUKS2.}
                snapshot: {type: boolean, description: "Whether it is a snapshot, which is read-only and has no PV."}
                dataset:
                  description: The Dataset that it is a copy of.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    namespace: {type: string, description: Its namespace.}
                    name: {type: string, description: Its name.}
                    uid: {type: string, description: Its UID.}
                    revision: {type: string, description: The revision of its spec.}
                    generation: {type: integer, format: int64, description: Its generation when the copy was asked for.}
                fillPod: {type: string, description: The UID of the one pod that may write to that copy.}
                filled: {type: boolean, description: "Whether that pod has succeeded, so that the copy is to be sealed."}
                claim:
                  description: The PVC that it was made or found for, or that it is a snapshot of.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    namespace: {type: string, description: Its namespace.}
                    name: {type: string, description: Its name.}
                    uid: {type: string, description: Its UID.}
            status:
              description: What the node's agent answers.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase:
                  description: Pending, Ready, NoSpace, Failed, Lost or Removed.
                  type: string
                  maxLength: 63
                message: {type: string, maxLength: 1024, description: Why the volume is in that phase.}
                size: {type: string, pattern: *quantity, description: The size that the LV has.}
                deviceClass: {type: string, description: The device class that has the LV.}
                volumeGroup: {type: string, description: The volume group that has the LV.}
                source: {type: string, description: "The LV that it was copied from, as its tags say."}
                encrypted: {type: boolean, description: Whether its tags say that it is encrypted.}
                copyState: {type: string, description: "Of a Dataset's copy: Open, Interrupted, Sealed or Retired."}
                used: {type: string, description: How much that copy holds.}
                observedGeneration:
                  description: The generation of the spec that this status answers.
                  type: integer
                  format: int64
{{- end }}
