{{- if .Values.drivers.storage }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasets.lvm.drayard.io
  labels: {{- include "drayard.labels" . | nindent 4 }}
  # Deleting it would delete every Dataset, and so every copy.
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: lvm.drayard.io
  scope: Namespaced
  names: {kind: Dataset, plural: datasets, singular: dataset}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Size, type: string, jsonPath: .spec.size}
        - {name: Desired, type: integer, jsonPath: .status.desiredNodes}
        - {name: Ready, type: integer, jsonPath: .status.readyNodes}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Revision, type: string, jsonPath: .status.revision, priority: 1}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: Read-only data that a pod fills once on each chosen node, and that the pods of its namespace then claim.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 63
              message: a Dataset's name may have 63 characters at most, since it becomes a device's attribute
          properties:
            spec:
              description: A change of deviceClass, size or fill makes a new copy beside the old one.
              type: object
              required: [size, fill]
              properties:
                deviceClass:
                  description: The device class that has the copies. Empty means each node's default one.
                  type: string
                  maxLength: 63
                size:
                  description: The size of each copy, with its ext4 filesystem, such as 150Gi. It is raised to 32Mi.
                  x-kubernetes-int-or-string: true
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        type(self) == int ? self >= 1000000
                        : self.matches(r"^[0-9]{1,16}(\.[0-9]{1,9})?([kMGTP]|[KMGTP]i)?$")
                        && !quantity(self).isLessThan(quantity("1M"))
                      message: write a size of 1M or more as Kubernetes does, such as 150Gi or 500M
                nodeSelector:
                  description: The labels of the nodes that get a copy. By default every node with the device class does.
                  type: object
                  additionalProperties: {type: string}
                fill:
                  description: >-
                    The spec of the pod that fills a copy. Each container finds the copy at /data.
                    The API server checks the rest of it when that pod is created.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  required: [containers]
                  properties:
                    containers:
                      description: As in a pod. The copy is sealed when all have exited with 0.
                      type: array
                      minItems: 1
                      items: &container
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [name, image]
                        x-kubernetes-validations:
                          - rule: >-
                              !has(self.livenessProbe) && !has(self.startupProbe)
                              || has(self.restartPolicy) && self.restartPolicy == "Always"
                            message: >-
                              a container that a liveness or startup probe stops may exit with 0, and half
                              a copy would be published; limit the fill's time with activeDeadlineSeconds
                        properties:
                          restartPolicy: {type: string, maxLength: 16, description: As in a pod.}
                          livenessProbe: &probe
                            description: Only for a sidecar.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          startupProbe: *probe
                          name: {type: string, description: As in a pod.}
                          image: {type: string, description: As in a pod.}
                          volumeMounts: &list
                            description: As in a pod.
                            type: array
                            items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    initContainers: {type: array, items: *container, description: As in a pod.}
                    volumes: *list
                    restartPolicy:
                      description: Only Never. A fill that fails starts afresh, on an empty volume.
                      type: string
                      enum: [Never]
                    nodeName:
                      description: Not allowed.
                      type: string
                      x-kubernetes-validations:
                        - {rule: "false", message: choose the nodes with spec.nodeSelector}
                    nodeSelector:
                      description: It narrows spec.nodeSelector.
                      type: object
                      additionalProperties: {type: string}
                    affinity:
                      description: As in a pod. It does not choose the nodes.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        nodeAffinity:
                          description: As in a pod.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            requiredDuringSchedulingIgnoredDuringExecution:
                              description: As in a pod.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              properties:
                                nodeSelectorTerms:
                                  description: The controller adds the copy's node to each.
                                  type: array
                                  items:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                    properties: {matchFields: *list}
            status:
              description: What the controller reports.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64, description: The generation that this status answers.}
                revision: {type: string, description: "A hash of deviceClass, size and fill."}
                desiredNodes: {type: integer, description: How many nodes are to have a copy.}
                readyNodes: {type: integer, description: How many have a sealed copy of this revision.}
                nodes:
                  description: Each chosen node.
                  type: array
                  items:
                    type: object
                    required: [name, phase]
                    properties:
                      name: {type: string, description: The node.}
                      phase:
                        description: Waiting, Filling, Sealing, Ready or Failed. Skipped is a node that lacks the device class.
                        type: string
                      message: {type: string, description: Why it is in that phase.}
                      pod: {type: string, description: "The fill pod that is at work, or that has just failed."}
                      used: {type: string, description: How much the copy holds so far.}
                      volume: {type: string, description: The copy's LogicalVolume.}
                      published: {type: string, description: The revision that a new pod gets on this node.}
                      failures: {type: integer, description: How many fills of this revision have failed here.}
                      failedPod: {type: string, description: The last pod that failed. It is kept for its log.}
                      retryAt: {type: string, description: When the next fill starts.}
                conditions:
                  description: Ready is true once every chosen node has a sealed copy of this revision.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
