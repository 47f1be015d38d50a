# Two H100s with 70Gi or more each, joined by NVLink.
# A selector that reads what a device lacks aborts the allocation, hence the tests with `in`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: linked-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.drayard.io
            count: 2
            selectors:
              - cel:
                  expression: >-
                    "model" in device.attributes["gpu.drayard.io"]
                    && device.attributes["gpu.drayard.io"].model == "H100"
                    && "memory" in device.capacity["gpu.drayard.io"]
                    && device.capacity["gpu.drayard.io"].memory.compareTo(quantity("70Gi")) >= 0
      constraints:
        - {requests: [gpu], matchAttribute: gpu.drayard.io/linkDomain}
---
apiVersion: v1
kind: Pod
metadata:
  name: linked-gpus
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: linked-gpus}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: gpu}]
