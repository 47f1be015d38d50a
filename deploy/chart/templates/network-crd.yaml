{{- if .Values.drivers.network }}
# The agents check a spec again, as they check their config. What only they can find, such as two
# pools that overlap, is said in the condition Accepted.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networks.network.drayard.io
  labels: {{- include "drayard.labels" . | nindent 4 }}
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
{{- if .Values.controller.enabled }}
{{ include "drayard.grant" (dict "root" . "to" "controller" "name" "networks") }}
# A finalizer keeps a Network for as long as claims hold it.
rules:
  - {apiGroups: [network.drayard.io], resources: [networks], verbs: [list, watch, patch]}
  - {apiGroups: [network.drayard.io], resources: [networks/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{ include "drayard.policy" (dict "root" . "name" "controller-networks") }}
  # A Network's config runs as root on the nodes. Its finalizers are all that the controller changes,
  # unless it made the Network for one of Multus's definitions.
  matchConstraints:
    resourceRules:
      - apiGroups: [network.drayard.io]
        apiVersions: ["*"]
        resources: [networks]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions: {{- include "drayard.fromController" . | nindent 4 }}
  validations:
    - expression: >-
        (request.operation == "UPDATE" && object.?spec == oldObject.?spec
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && {{ include "drayard.sameOwnersAndLabels" . }})
        {{- if include "drayard.multus" . }}
        || (request.operation == "CREATE" ? object : oldObject).metadata.?annotations[?"network.drayard.io/definition"].hasValue()
        {{- end }}
      message: the controller may write only the Networks that serve Multus's definitions
      reason: Forbidden
{{- end }}
{{- end }}
