# An existing MIG device or AMD compute partition.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: partition
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu-partition.drayard.io}
---
apiVersion: v1
kind: Pod
metadata:
  name: partition
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: partition}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: gpu}]
