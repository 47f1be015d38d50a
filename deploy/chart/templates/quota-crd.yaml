{{- if .Values.controller.enabled }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: devicequotas.drayard.io
  labels: {{- include "drayard.labels" . | nindent 4 }}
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
{{- end }}
