# Written by deploy/render from deploy/chart, for Kubernetes 1.34 or newer. Change the chart, not this.
apiVersion: v1
kind: Namespace
metadata:
  name: drayard-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: drayard/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drayard-controller
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: drayard
      app.kubernetes.io/component: controller
---
# Source: drayard/templates/agent-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drayard-agent
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
---
# Source: drayard/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drayard-controller
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
---
# Source: drayard/templates/agent.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: drayard-agent
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
data:
  config.yaml: |
    {}
---
# Source: drayard/templates/controller.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: drayard-controller
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
data:
  config.yaml: |
    {}
---
# Source: drayard/templates/dataset-crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasets.lvm.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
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
---
# Source: drayard/templates/network-crd.yaml
# The agents check a spec again, as they check their config. What only they can find, such as two
# pools that overlap, is said in the condition Accepted.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networks.network.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
  # Deleting it would delete every Network, and those are the operator's.
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: network.drayard.io
  scope: Cluster
  names: {kind: Network, plural: networks, singular: network}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Used, type: integer, jsonPath: .status.addresses.used}
        - {name: Total, type: integer, jsonPath: .status.addresses.total}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Parent, type: string, jsonPath: .spec.parent, priority: 1}
        - {name: VLAN, type: integer, jsonPath: .spec.vlan, priority: 1}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: A network that claims ask for by name, with no CNI config of their own.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.matches("^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
              message: a Network's name must be a DNS label, with no dot and 63 characters at most
          properties:
            spec:
              description: What an entry of `networks` in the agents' config says.
              type: object
              required: [config]
              properties:
                config:
                  description: Its CNI config, with no `master`. One plugin or a list, as a mapping or as JSON text.
                  x-kubernetes-preserve-unknown-fields: true
                parent:
                  description: >-
                    The NIC that pods' links are made on: a glob of its name, or a mapping of globs with the keys
                    `name`, `mac`, `pciAddress`, `pciId` and `driver`. Where several fit, the first by name is used.
                  x-kubernetes-preserve-unknown-fields: true
                vlan:
                  description: A VLAN on the parent, which all pods of the network share.
                  type: integer
                  minimum: 1
                  maximum: 4094
                resourceName:
                  description: The SR-IOV device plugin's resource whose virtual functions its pods get.
                  type: string
                  maxLength: 317
                nodeSelector:
                  description: Offer the network only on nodes with these labels.
                  type: object
                  additionalProperties: {type: string}
                namespaceSelector:
                  description: The namespaces that may join it; by default all. No other may claim its parent either.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      description: Labels that the namespace must have.
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      description: Tests that its labels must all pass.
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {description: A label's key., type: string}
                          operator: {description: How the label is tested., type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {description: For `In` and `NotIn`., type: array, items: {type: string}}
                pool:
                  description: Addresses that the scheduler counts. Without it, the config's own `ipam` works, uncounted.
                  type: object
                  required: [ranges]
                  properties:
                    ranges:
                      description: The subnets that addresses are taken from.
                      type: array
                      minItems: 1
                      items:
                        type: object
                        required: [subnet]
                        properties:
                          subnet: {description: "An IPv4 or IPv6 subnet, such as `10.20.0.0/24`.", type: string}
                          node: {description: The one node that uses this range., type: string}
                          gateway: {description: "The gateway's address, which is never handed out.", type: string}
                          include:
                            description: Hand out only these. Each is an address, a subnet or `first-last`.
                            type: array
                            items: {type: string}
                          exclude: {description: Never hand out these., type: array, items: {type: string}}
                          group:
                            description: An interface gets one address of each IP family from each group.
                            type: integer
                            minimum: 0
                            maximum: 7
                    routes:
                      description: Routes that each pod gets on the interface.
                      type: array
                      items:
                        type: object
                        required: [dst]
                        properties:
                          dst: {description: "The destination, as a subnet.", type: string}
                          gw: {description: The next hop; by default the range's gateway., type: string}
                          table: {description: The routing table., type: integer}
                          mtu: {description: The MTU along the path., type: integer}
                          advmss: {description: The segment size that TCP advertises., type: integer}
                          priority: {description: The route's metric., type: integer}
                          scope: {description: "The route's scope, as the kernel numbers it.", type: integer}
                    sticky: {description: A StatefulSet's pod keeps its address and its MAC., type: boolean}
                    nodePrefix: {description: Carve a block of this prefix length for each node., type: integer}
            status:
              description: What the controller has gathered from the agents. It is empty where no controller runs.
              type: object
              properties:
                conditions:
                  description: "`Accepted` says whether the spec is in force, and `Ready` whether any node offers the network."
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {description: "`Accepted` or `Ready`.", type: string}
                      status: {description: "`True` or `False`.", type: string}
                      reason: {description: "Why, in one word.", type: string}
                      message: {description: "Why, and what to do.", type: string}
                      observedGeneration: {description: The generation of the spec that it is about., type: integer}
                      lastTransitionTime: {description: When the status last changed., type: string, format: date-time}
                nodes: {description: On how many nodes it is ready., type: integer}
                readyNodes: {description: The first 10 of those by name., type: array, items: {type: string}}
                notReady:
                  description: Why it is not ready on the other nodes. These are the 10 most common reasons.
                  type: array
                  items:
                    type: object
                    properties:
                      reason: {description: What the agents say., type: string}
                      count: {description: On how many nodes., type: integer}
                      nodes: {description: The first 10 of those by name., type: array, items: {type: string}}
                addresses:
                  description: How full its pool is.
                  type: object
                  properties:
                    total: {description: How many interfaces the pool has addresses for., type: integer}
                    used: {description: How many of those are taken., type: integer}
---
# Source: drayard/templates/quota-crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: devicequotas.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
  # Deleting it would delete every DeviceQuota, and those are the operator's.
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: drayard.io
  scope: Namespaced
  names: {kind: DeviceQuota, plural: devicequotas, singular: devicequota}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Hard, type: string, jsonPath: .spec.hard}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Caps what a namespace's claims, PVCs, inline volumes and Datasets take between them.
          type: object
          required: [spec]
          properties:
            spec:
              description: What the operator allows.
              type: object
              required: [hard]
              properties:
                hard:
                  description: >-
                    The most of each resource: `gpus`, `bandwidth` in bits a second, `addresses`, `size` in bytes,
                    `throughput` in bytes a second, and `iops`. One that is left out has no limit.
                  type: object
                  minProperties: 1
                  maxProperties: 16
                  x-kubernetes-validations:
                    - rule: self.all(key, key in ["gpus", "bandwidth", "addresses", "size", "throughput", "iops"])
                      message: each key is one of gpus, bandwidth, addresses, size, throughput and iops
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    maxLength: 24
                    x-kubernetes-validations:
                      - rule: string(self).matches(r"^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i|[eE][0-9]{1,2})?$")
                        message: write a quantity of zero or more, such as 8, 20G or 2Ti
            status:
              description: What the namespace takes. The controller writes it once the quota is in force.
              type: object
              properties:
                hard:
                  description: The limits at the last count.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                used:
                  description: For each limit, what is taken. A claim that is not allocated counts for the most that it could get.
                  type: object
                  additionalProperties: {type: string}
                allocated:
                  description: The same, without the claims that are not allocated.
                  type: object
                  additionalProperties: {type: string}
                reservations:
                  description: What the webhook has admitted in the last minute and is not stored yet, by kind and name. It is counted too.
                  type: object
                  additionalProperties:
                    type: object
                    required: [uid, expires]
                    properties:
                      uid: {type: string}
                      expires: {type: string, format: date-time}
                      used: {type: object, additionalProperties: {type: string}}
                      allocated: {type: object, additionalProperties: {type: string}}
                conditions:
                  description: "`Ready`, with the reason `Enforced`, or `Exceeded` where more than a limit is taken."
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
---
# Source: drayard/templates/storage-crd.yaml
# Deleting this, or any LogicalVolume, removes nothing from a disk: the controller writes the
# objects again from the PersistentVolumes.
# The schema keeps unknown fields and has no enums, so that a rollback to this chart loses nothing
# that a newer version wrote. The agent and the controller leave such an object alone.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logicalvolumes.lvm.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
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
---
# Source: drayard/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-agent-core
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
# RBAC cannot say "on its own node"; the policies named drayard-agent-* do.
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch]
  # Checked from Kubernetes 1.36 on, and harmless before.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [cni.dra.networking.x-k8s.io, lvm.drayard.io, gpu.drayard.io]
    verbs: ["associated-node:update", "associated-node:patch"]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # A pod says which claims its sandbox gets, and whether it has a user namespace.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [network.drayard.io]
    resources: [networks]
    verbs: [list, watch]
  # A namespace's labels say which networks its claims may join.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: drayard/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-agent-doctor
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
# What `drayard doctor` reads when it runs in an agent's pod.
rules:
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [drayard-scheduler-guard]
    verbs: [get]
---
# Source: drayard/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-core
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  # A feature that has a webhook adds `patch` on that one configuration, by name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: drayard/templates/datasets.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-datasets-edit
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [lvm.drayard.io], resources: [datasets], verbs: [create, update, patch, delete, deletecollection]}
---
# Source: drayard/templates/datasets.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-datasets-view
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [lvm.drayard.io], resources: [datasets], verbs: [get, list, watch]}
---
# Source: drayard/templates/datasets.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-datasets
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - {apiGroups: [lvm.drayard.io], resources: [datasets], verbs: [get, list, watch]}
  - {apiGroups: [lvm.drayard.io], resources: [datasets/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
# Source: drayard/templates/endpoints.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-endpoints
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
# Whoever writes EndpointSlices can divert any Service, so the two policies below confine this.
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [services, pods], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch]}
---
# Source: drayard/templates/hold-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-hold
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  # This is how the controller learns that the proxy is installed.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [drayard-hold], verbs: [list, watch]}
---
# Source: drayard/templates/idle.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-idle
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  # The scale subresource cannot write the size and the annotation that remembers it in one step.
  # The policy below narrows `patch` to those two.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list]
  # To count the GPUs that a workload gives back.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list]
---
# Source: drayard/templates/network-crd.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-networks
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
# A finalizer keeps a Network for as long as claims hold it.
rules:
  - {apiGroups: [network.drayard.io], resources: [networks], verbs: [list, watch, patch]}
  - {apiGroups: [network.drayard.io], resources: [networks/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
# Source: drayard/templates/pools.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-agent-addresses
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
# An IPAddress holds one address of a pool.
rules:
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [get, list, watch, create, patch, delete]}
---
# Source: drayard/templates/pools.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-pools
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
# Source: drayard/templates/profiles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-profiles
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  # A profile is in its pod's namespace, and the pod chooses the name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get]
---
# Source: drayard/templates/profiles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-profiles-webhook
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [drayard-profiles]
    verbs: [patch]
---
# Source: drayard/templates/quota.yaml
# Whoever may view a namespace may read its quotas. As with ResourceQuota, its admins may not change them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-view-quotas
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [drayard.io], resources: [devicequotas], verbs: [get, list, watch]}
---
# Source: drayard/templates/quota.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-quotas
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - {apiGroups: [drayard.io], resources: [devicequotas], verbs: [list, watch]}
  - {apiGroups: [drayard.io], resources: [devicequotas/status], verbs: [patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [drayard-quota]
    verbs: [patch]
  # It watches these only once a quota exists.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, deviceclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes, persistentvolumeclaims, pods], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [lvm.drayard.io], resources: [datasets, logicalvolumes], verbs: [list, watch]}
---
# Source: drayard/templates/reservations.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-sticky-webhook
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [drayard-sticky]
    verbs: [patch]
---
# Source: drayard/templates/reservations.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-reservations
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-agent-storage
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - {apiGroups: [lvm.drayard.io], resources: [logicalvolumes], verbs: [list, watch]}
  - {apiGroups: [lvm.drayard.io], resources: [logicalvolumes/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
  # It looks once more before it removes a volume.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-agent-topolvm
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
# What `drayard doctor` reads in an agent's pod, to say whether TopoLVM can be stopped.
rules:
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [topolvm.io, topolvm.cybozu.com], resources: [logicalvolumes], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [drayard-controller], verbs: [list]}
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-provisioner
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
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
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drayard-controller-data-sources-webhook
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [drayard-data-sources]
    verbs: [patch]
---
# Source: drayard/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-agent-core
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-agent-core}
subjects:
  - {kind: ServiceAccount, name: drayard-agent, namespace: drayard-system}
---
# Source: drayard/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-agent-doctor
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-agent-doctor}
subjects:
  - {kind: ServiceAccount, name: drayard-agent, namespace: drayard-system}
---
# Source: drayard/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-core
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-core}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/datasets.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-datasets
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-datasets}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/endpoints.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-endpoints
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-endpoints}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/hold-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-hold
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-hold}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/idle.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-idle
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-idle}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/network-crd.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-networks
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-networks}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/pools.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-agent-addresses
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-agent-addresses}
subjects:
  - {kind: ServiceAccount, name: drayard-agent, namespace: drayard-system}
---
# Source: drayard/templates/pools.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-pools
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-pools}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/profiles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-profiles
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-profiles}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/profiles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-profiles-webhook
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-profiles-webhook}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/quota.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-quotas
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-quotas}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/reservations.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-sticky-webhook
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-sticky-webhook}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/reservations.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-reservations
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-reservations}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-agent-storage
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-agent-storage}
subjects:
  - {kind: ServiceAccount, name: drayard-agent, namespace: drayard-system}
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-agent-topolvm
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-agent-topolvm}
subjects:
  - {kind: ServiceAccount, name: drayard-agent, namespace: drayard-system}
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-provisioner
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-provisioner}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drayard-controller-data-sources-webhook
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drayard-controller-data-sources-webhook}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drayard-controller-core
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  # RBAC cannot hold `create` to a name; the policy drayard-controller-secret does.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [drayard-controller-tls]
    verbs: [get, list, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [drayard-controller]
    verbs: [get, update]
---
# Source: drayard/templates/idle.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drayard-controller-idle
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [model-scale-to-zero-config, wva-model-scale-to-zero-config]
    verbs: [list, watch]
  # A server-side apply names its object, so here `create` is held to the name too.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [drayard-idle-report]
    verbs: [create, patch]
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drayard-controller-capacity
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
rules:
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, patch, delete]}
---
# Source: drayard/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drayard-controller-core
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drayard-controller-core}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/idle.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drayard-controller-idle
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drayard-controller-idle}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/storage.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drayard-controller-capacity
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drayard-controller-capacity}
subjects:
  - {kind: ServiceAccount, name: drayard-controller, namespace: drayard-system}
---
# Source: drayard/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  name: drayard-controller
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/component: controller
  ports:
    - {name: https, port: 443, targetPort: 9443}
---
# Source: drayard/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: drayard-agent
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: drayard
      app.kubernetes.io/component: agent
  updateStrategy:
    # No surge: one agent runs on a node at a time.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: drayard
    spec:
      serviceAccountName: drayard-agent
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      hostNetwork: true
      hostPID: true
      dnsPolicy: Default
      # Longer than the 45 s that the kubelet allows a prepare.
      terminationGracePeriodSeconds: 60
      containers:
        - name: agent
          image: "localhost/drayard:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [agent]
          # Variables and not flags, so that `drayard inspect` and `doctor` in this pod see the same.
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: DRAYARD_CONFIG, value: /etc/drayard/agent/config.yaml}
            - {name: DRAYARD_KUBELET_DIR, value: "/var/lib/kubelet"}
            - {name: DRAYARD_STATE_DIR, value: "/var/lib/drayard"}
            - {name: DRAYARD_CDI_DIR, value: "/var/run/cdi"}
            - {name: DRAYARD_ENTER_HOST, value: "true"}
            - {name: DRAYARD_LISTEN, value: ":9470"}
            - {name: DRAYARD_DRIVERS, value: "network,storage,gpu"}
            - {name: DRAYARD_LOG_FORMAT, value: text}
            - {name: DRAYARD_LOG_LEVEL, value: info}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: metrics, containerPort: 9470}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 60
            failureThreshold: 1800
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 60
            timeoutSeconds: 60
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 200m
              memory: 128Mi
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          # The default is under /dev, which here is the host's.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          # Mounts are made in the host's namespace, where they outlive this pod, and flow back in.
          volumeMounts:
            - {name: config, mountPath: /etc/drayard/agent, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: HostToContainer}
            - {name: state, mountPath: "/var/lib/drayard", mountPropagation: HostToContainer}
            - {name: cdi, mountPath: "/var/run/cdi", mountPropagation: HostToContainer}
            - {name: dev, mountPath: "/dev", mountPropagation: HostToContainer}
            - {name: sys, mountPath: "/sys", mountPropagation: HostToContainer}
            - {name: udev, mountPath: "/run/udev", mountPropagation: HostToContainer}
            - {name: nri, mountPath: "/var/run/nri", mountPropagation: HostToContainer}
            - {name: netns, mountPath: "/var/run/netns", mountPropagation: HostToContainer}
      volumes:
        - {name: config, configMap: {name: drayard-agent}}
        - {name: tmp, emptyDir: {}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
        - {name: state, hostPath: {path: "/var/lib/drayard", type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}}
        - {name: dev, hostPath: {path: "/dev", type: Directory}}
        - {name: sys, hostPath: {path: "/sys", type: Directory}}
        - {name: udev, hostPath: {path: "/run/udev", type: DirectoryOrCreate}}
        - {name: nri, hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}}
        - {name: netns, hostPath: {path: "/var/run/netns", type: DirectoryOrCreate}}
---
# Source: drayard/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drayard-controller
  namespace: drayard-system
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: drayard
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: drayard
    spec:
      serviceAccountName: drayard-controller
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: drayard
              app.kubernetes.io/component: controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "localhost/drayard:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [controller, "--listen=:9471", "--https-listen=:9443"]
          env:
            - {name: DRAYARD_CONTROLLER_CONFIG, value: /etc/drayard/controller/config.yaml}
            - {name: DRAYARD_CONFIG, value: /etc/drayard/agent/config.yaml}
            - {name: DRAYARD_DRIVERS, value: "network,storage,gpu"}
            - {name: DRAYARD_LOG_FORMAT, value: text}
            - {name: DRAYARD_LOG_LEVEL, value: info}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: https, containerPort: 9443}
            - {name: metrics, containerPort: 9471}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 60
            failureThreshold: 1800
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 60
            timeoutSeconds: 60
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # Keep answering until the API server has seen this replica leave the Service.
          lifecycle:
            preStop: {sleep: {seconds: 2}}
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/drayard/controller, readOnly: true}
            - {name: agent-config, mountPath: /etc/drayard/agent, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: drayard-controller}}
        - {name: agent-config, configMap: {name: drayard-agent}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
---
# Source: drayard/templates/profiles.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: drayard-profiles
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
    drayard.io/inject-ca: "drayard-system"
webhooks:
  - name: profiles.drayard.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: drayard-controller, namespace: drayard-system, path: /mutate/profiles}
    # A pod that asks for a profile must not start without it. No other pod comes here.
    failurePolicy: Fail
    objectSelector:
      matchExpressions:
        - {key: drayard.io/profile, operator: Exists}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
---
# Source: drayard/templates/reservations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: drayard-sticky
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
    drayard.io/inject-ca: "drayard-system"
webhooks:
  - name: sticky.drayard.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: drayard-controller, namespace: drayard-system, path: /mutate/sticky}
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
---
# Source: drayard/templates/storage.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: drayard-data-sources
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
    drayard.io/inject-ca: "drayard-system"
webhooks:
  - name: data-sources.drayard.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: drayard-controller, namespace: drayard-system, path: /mutate/data-sources}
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
---
# Source: drayard/templates/quota.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: drayard-quota
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
    drayard.io/inject-ca: "drayard-system"
webhooks:
  # It selects no namespace. The controller keeps a copy that selects those with a DeviceQuota,
  # and whose path ends in a secret.
  - name: template.quota.drayard.io
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: DoesNotExist}]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: drayard-controller, namespace: drayard-system, path: /validate/quota}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE]}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE, UPDATE]}
      - {apiGroups: [lvm.drayard.io], apiVersions: [v1alpha1], resources: [datasets], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: a-claim-is-made-or-allocated
        expression: >-
          request.resource.resource != "resourceclaims" || request.operation == "CREATE"
          || (object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue())
      - name: a-pod-has-an-inline-volume
        expression: >-
          request.resource.resource != "pods"
          || object.spec.?volumes.orValue([]).exists(v, v.?csi.?driver.orValue("") in ["topolvm.io", "topolvm.cybozu.com"])
      - name: a-pvc-is-made-or-changes-its-size-or-class
        expression: >-
          request.resource.resource != "persistentvolumeclaims" || request.operation == "CREATE"
          || object.spec.?resources != oldObject.spec.?resources
          || object.spec.?storageClassName != oldObject.spec.?storageClassName
      - name: a-dataset-is-made-or-changes-its-spec
        expression: >-
          request.resource.resource != "datasets" || request.operation == "CREATE" || object.spec != oldObject.spec
---
# Source: drayard/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: topolvm.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  attachRequired: false
  podInfoOnMount: true
  storageCapacity: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent, Ephemeral]
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: cni.networking.x-k8s.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "cni.dra.networking.x-k8s.io"
          && device.attributes["cni.dra.networking.x-k8s.io"].type == "nic"
          && device.attributes["cni.dra.networking.x-k8s.io"].?driver.orValue("") != "vfio-pci"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dataset.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "lvm.drayard.io"
          && device.attributes["lvm.drayard.io"].type == "dataset"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu-partition.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.drayard.io"
          && device.attributes["gpu.drayard.io"].type == "partition"
          && device.attributes["gpu.drayard.io"].?kernelDriver.orValue("") != "vfio-pci"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.drayard.io"
          && device.attributes["gpu.drayard.io"].type == "gpu"
          && device.attributes["gpu.drayard.io"].?kernelDriver.orValue("") != "vfio-pci"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: lvm.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "lvm.drayard.io"
          && device.attributes["lvm.drayard.io"].type == "volume-group"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: movable-nic.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "cni.dra.networking.x-k8s.io"
          && device.attributes["cni.dra.networking.x-k8s.io"].movable == true
          && device.attributes["cni.dra.networking.x-k8s.io"].type == "nic"
          && device.attributes["cni.dra.networking.x-k8s.io"].?driver.orValue("") != "vfio-pci"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: network.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "cni.dra.networking.x-k8s.io"
          && device.attributes["cni.dra.networking.x-k8s.io"].type == "network"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-gpu.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.drayard.io"
          && device.attributes["gpu.drayard.io"].type == "shared-gpu"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: sriov.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "cni.dra.networking.x-k8s.io"
          && device.attributes["cni.dra.networking.x-k8s.io"].type == "sriov"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vfio-gpu.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.drayard.io"
          && device.attributes["gpu.drayard.io"].?vfio.orValue(false)
  config:
    - opaque:
        driver: gpu.drayard.io
        parameters:
          apiVersion: gpu.drayard.io/v1alpha1
          kind: Gpu
          vfio: true
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vfio-nic.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "cni.dra.networking.x-k8s.io"
          && device.attributes["cni.dra.networking.x-k8s.io"].type == "nic"
          && device.attributes["cni.dra.networking.x-k8s.io"].?vfio.orValue(false)
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vlan.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "cni.dra.networking.x-k8s.io"
          && device.attributes["cni.dra.networking.x-k8s.io"].type == "vlan"
---
# Source: drayard/templates/device-classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vxlan.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "cni.dra.networking.x-k8s.io"
          && device.attributes["cni.dra.networking.x-k8s.io"].type == "vxlan"
---
# Source: drayard/templates/reservations.yaml
# Each sticky address is a device of this class. The webhook below writes it into claims.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: reserved-address.drayard.io
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "cni.dra.networking.x-k8s.io"
          && device.attributes["cni.dra.networking.x-k8s.io"].type == "reserved-address"
---
# Source: drayard/templates/agent-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-agent-slices
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    # A slice's node and driver cannot change, so one side of an update speaks for both.
    - name: spec
      expression: '(request.operation == "DELETE" ? oldObject : object).spec'
  validations:
    - expression: variables.node != "" && variables.spec.?nodeName.orValue("") == variables.node
      messageExpression: >-
        "the agent of node '" + variables.node + "' may write only that node's slices"
      reason: Forbidden
    - expression: variables.spec.driver in ["cni.dra.networking.x-k8s.io", "lvm.drayard.io", "gpu.drayard.io"]
      message: an agent may write only the slices of Drayard's drivers
      reason: Forbidden
---
# Source: drayard/templates/agent-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-agent-node
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: ours
      expression: >-
        r"^(([a-z0-9-]+\.)*drayard\.io|capacity\.topolvm\.(io|cybozu\.com))/"
    - name: labels
      expression: >-
        [object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})]
    - name: annotations
      expression: >-
        [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]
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
---
# Source: drayard/templates/agent-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-agent-claims
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
  validations:
    - expression: >-
        object.?status.?allocation == oldObject.?status.?allocation
        && object.?status.?reservedFor == oldObject.?status.?reservedFor
        && object.?status.?devices.orValue([]).filter(d, !(d.driver in ["cni.dra.networking.x-k8s.io", "lvm.drayard.io", "gpu.drayard.io"]))
        == oldObject.?status.?devices.orValue([]).filter(d, !(d.driver in ["cni.dra.networking.x-k8s.io", "lvm.drayard.io", "gpu.drayard.io"]))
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
---
# Source: drayard/templates/agent-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-agent-pods
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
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
---
# Source: drayard/templates/controller-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-secret
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  # A Secret of another type could make Kubernetes put the agents' token in it.
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  validations:
    - expression: object.metadata.name == "drayard-controller-tls" && object.type == "kubernetes.io/tls"
      message: the controller may create only its TLS Secret
      reason: Forbidden
---
# Source: drayard/templates/controller-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-slices
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  variables:
    - name: spec
      expression: '(request.operation == "DELETE" ? oldObject : object).spec'
  validations:
    - expression: >-
        variables.spec.driver == "cni.dra.networking.x-k8s.io" && variables.spec.?nodeName.orValue("") == ""
      message: the controller may write only the slices of cluster-wide pools
      reason: Forbidden
---
# Source: drayard/templates/controller-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-volumes
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  # A PersistentVolume of another kind could name any folder of a node.
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [persistentvolumes]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  validations:
    - expression: >-
        (request.operation == "DELETE" ? oldObject : object).spec.?csi.?driver.orValue("")
        in ["topolvm.io", "topolvm.cybozu.com"]
      message: the controller may write only the PersistentVolumes of its CSI driver
      reason: Forbidden
---
# Source: drayard/templates/datasets.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-dataset-authors
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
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
---
# Source: drayard/templates/datasets.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-pods
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, DELETE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  validations:
    - expression: >-
        (request.operation == "DELETE" ? oldObject : object).metadata.?ownerReferences.orValue([])
        .exists(owner, owner.kind == "Dataset" && owner.apiVersion.startsWith("lvm.drayard.io/"))
      message: the controller may create and delete only the pods that fill Datasets
      reason: Forbidden
---
# Source: drayard/templates/endpoints.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-endpoints
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        resources: [endpointslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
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
# Source: drayard/templates/endpoints.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-services
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Service}
  matchConstraints:
    resourceRules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  validations:
    - expression: >-
        params.metadata.name != object.metadata.?labels[?"kubernetes.io/service-name"].orValue("")
        || (params.metadata.?annotations[?"drayard.io/network"].hasValue()
        && params.spec.?clusterIP.orValue("") == "None" && size(params.spec.?selector.orValue({})) == 0)
      message: the controller may give endpoints only to a headless Service that has drayard.io/network and no selector
      reason: Forbidden
---
# Source: drayard/templates/idle.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-workloads
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  variables:
    - name: specs
      expression: "[dyn(object.spec), dyn(oldObject.spec)]"
    - name: annotations
      expression: "[object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]"
  validations:
    - expression: variables.annotations[1].exists(key, key in ["drayard.io/model-id", "drayard.io/asleep"])
      message: the controller may scale only a workload that has the annotation drayard.io/model-id
      reason: Forbidden
    - expression: >-
        variables.specs.all(side, side.all(key,
          key == "replicas" || variables.specs[0][?key] == variables.specs[1][?key]))
        && variables.annotations.all(side, side.all(key,
          key == "drayard.io/asleep" || variables.annotations[0][?key] == variables.annotations[1][?key]))
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      message: the controller may change only a workload's replicas and its annotation drayard.io/asleep
      reason: Forbidden
---
# Source: drayard/templates/network-crd.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-networks
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  # A Network's config runs as root on the nodes. Its finalizers are all that the controller changes,
  # unless it made the Network for one of Multus's definitions.
  matchConstraints:
    resourceRules:
      - apiGroups: [network.drayard.io]
        apiVersions: ["*"]
        resources: [networks]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  validations:
    - expression: >-
        (request.operation == "UPDATE" && object.?spec == oldObject.?spec
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?labels == oldObject.metadata.?labels)
      message: the controller may write only the Networks that serve Multus's definitions
      reason: Forbidden
---
# Source: drayard/templates/pools.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-agent-addresses
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        resources: [ipaddresses]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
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
---
# Source: drayard/templates/quota.yaml
# This closes a namespace from the instant that it has a quota until the webhook is asked about it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-new-quota
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  # Or the API server would refuse these requests in every namespace until it has found the CRD.
  failurePolicy: Ignore
  paramKind: {apiVersion: drayard.io/v1alpha1, kind: DeviceQuota}
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE]}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE, UPDATE]}
      - {apiGroups: [lvm.drayard.io], apiVersions: [v1alpha1], resources: [datasets], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: a-claim-is-made-or-allocated
      expression: >-
        request.resource.resource != "resourceclaims" || request.operation == "CREATE"
        || (object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue())
    - name: a-pod-has-an-inline-volume
      expression: >-
        request.resource.resource != "pods"
        || object.spec.?volumes.orValue([]).exists(v, v.?csi.?driver.orValue("") in ["topolvm.io", "topolvm.cybozu.com"])
    - name: a-pvc-is-made-or-changes-its-size-or-class
      expression: >-
        request.resource.resource != "persistentvolumeclaims" || request.operation == "CREATE"
        || object.spec.?resources != oldObject.spec.?resources
        || object.spec.?storageClassName != oldObject.spec.?storageClassName
    - name: a-dataset-is-made-or-changes-its-spec
      expression: >-
        request.resource.resource != "datasets" || request.operation == "CREATE" || object.spec != oldObject.spec
  validations:
    - expression: params.?status.?used.hasValue()
      messageExpression: >-
        "DeviceQuota " + params.metadata.name + " is not counted yet; try again in a moment, and
        if this lasts, see that Drayard's controller runs"
      reason: Forbidden
---
# Source: drayard/templates/reservations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-reserved-addresses
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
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
        'device.attributes["cni.dra.networking.x-k8s.io"].podNamespace == "' + request.namespace
        + '" && device.attributes["cni.dra.networking.x-k8s.io"].podName == "' + o.name + '"')
  validations:
    - expression: >-
        (type(variables.requests) == list ? variables.requests : [])
        .all(r, (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([])).all(ask,
          ask.deviceClassName != "reserved-address.drayard.io"
          || ask.?selectors[?0].?cel.?expression.orValue("") in variables.own))
      message: >-
        the class reserved-address.drayard.io is filled in for a StatefulSet's pod; ask for the class network.drayard.io
      reason: Forbidden
---
# Source: drayard/templates/reservations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-addresses
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        resources: [ipaddresses]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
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
---
# Source: drayard/templates/reservations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-whereabouts-leases
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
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
        request.userInfo.username != "system:serviceaccount:drayard-system:drayard-controller"
        || object.?spec == oldObject.?spec && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?labels == oldObject.metadata.?labels
      message: the controller may only annotate an IPPool
      reason: Forbidden
---
# Source: drayard/templates/scheduler-guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-scheduler-guard
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
  variables:
    - name: requests
      expression: >-
        (request.kind.kind == "ResourceClaim" ? dyn(object).?spec : dyn(object).?spec.?spec)
        .?devices.?requests.orValue([])
    # Where a claim has no requests, the field is null and not absent.
    - name: unsafe
      expression: >-
        (type(variables.requests) == list ? variables.requests : [])
        .filter(r, (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([])).exists(ask,
          ask.deviceClassName in ["cni.networking.x-k8s.io","dataset.drayard.io","lvm.drayard.io","movable-nic.drayard.io","network.drayard.io","shared-gpu.drayard.io","sriov.drayard.io","vfio-nic.drayard.io","vlan.drayard.io","vxlan.drayard.io"]
          && (ask.?count.orValue(1) > 1 || ask.?allocationMode.orValue("") == "All")))
  validations:
    - expression: size(variables.unsafe) == 0
      messageExpression: >-
        "request '" + string(variables.unsafe[0].name) + "': a count above 1 or allocationMode All can crash
        the scheduler of Kubernetes 1.34; write one request for each device, under a distinctAttribute constraint"
---
# Source: drayard/templates/storage.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-agent-volumes
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [lvm.drayard.io]
        apiVersions: ["*"]
        resources: [logicalvolumes/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
  validations:
    - expression: oldObject.spec.nodeName == variables.node
      messageExpression: >-
        "the agent of node '" + variables.node + "' may report only on that node's volumes"
      reason: Forbidden
---
# Source: drayard/templates/storage.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-snapshots
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [snapshot.storage.k8s.io]
        apiVersions: ["*"]
        resources: [volumesnapshots, volumesnapshotcontents, volumesnapshotcontents/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  validations:
    - expression: >-
        object.spec == oldObject.spec && (request.resource.resource == "volumesnapshots"
        || dyn(object.spec).driver in ["topolvm.io", "topolvm.cybozu.com"])
      message: the controller may change no snapshot's spec, and no content of another CSI driver
      reason: Forbidden
    - expression: object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?labels == oldObject.metadata.?labels
      message: the controller may change no snapshot's owners or labels
      reason: Forbidden
---
# Source: drayard/templates/storage.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drayard-controller-pvcs
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [UPDATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:drayard-system:drayard-controller"
  validations:
    - expression: object.spec == oldObject.spec && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?labels == oldObject.metadata.?labels
      message: the controller may change only a PVC's annotations, finalizers and status
      reason: Forbidden
---
# Source: drayard/templates/agent-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-agent-slices
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-agent-slices
  validationActions: [Deny]
---
# Source: drayard/templates/agent-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-agent-node
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-agent-node
  validationActions: [Deny]
---
# Source: drayard/templates/agent-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-agent-claims
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-agent-claims
  validationActions: [Deny]
---
# Source: drayard/templates/agent-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-agent-pods
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-agent-pods
  validationActions: [Deny]
---
# Source: drayard/templates/controller-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-secret
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-secret
  validationActions: [Deny]
---
# Source: drayard/templates/controller-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-slices
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-slices
  validationActions: [Deny]
---
# Source: drayard/templates/controller-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-volumes
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-volumes
  validationActions: [Deny]
---
# Source: drayard/templates/datasets.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-dataset-authors
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: drayard-dataset-authors
  validationActions: [Deny]
---
# Source: drayard/templates/datasets.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-pods
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-pods
  validationActions: [Deny]
---
# Source: drayard/templates/endpoints.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-endpoints
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-endpoints
  validationActions: [Deny]
---
# Source: drayard/templates/endpoints.yaml
# The policy is evaluated once for each Service in the EndpointSlice's namespace. Helm keeps it,
# since the API server stops watching Services for good when their last binding goes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-services
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: drayard-controller-services
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
  matchResources:
    objectSelector:
      matchLabels: {endpointslice.kubernetes.io/managed-by: drayard.io}
---
# Source: drayard/templates/idle.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-workloads
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-workloads
  validationActions: [Deny]
---
# Source: drayard/templates/network-crd.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-networks
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-networks
  validationActions: [Deny]
---
# Source: drayard/templates/pools.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-agent-addresses
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-agent-addresses
  validationActions: [Deny]
---
# Source: drayard/templates/quota.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-new-quota
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-new-quota
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
# Source: drayard/templates/reservations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-reserved-addresses
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-reserved-addresses
  validationActions: [Deny]
---
# Source: drayard/templates/reservations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-addresses
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-addresses
  validationActions: [Deny]
---
# Source: drayard/templates/reservations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-whereabouts-leases
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-whereabouts-leases
  validationActions: [Deny]
---
# Source: drayard/templates/scheduler-guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-scheduler-guard
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-scheduler-guard
  validationActions: [Deny]
---
# Source: drayard/templates/storage.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-agent-volumes
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-agent-volumes
  validationActions: [Deny]
---
# Source: drayard/templates/storage.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-snapshots
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-snapshots
  validationActions: [Deny]
---
# Source: drayard/templates/storage.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drayard-controller-pvcs
  labels:
    app.kubernetes.io/name: drayard
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: drayard-controller-pvcs
  validationActions: [Deny]
