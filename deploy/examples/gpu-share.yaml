# One share of a GPU, which isolates nothing. It needs Kubernetes 1.35, and in the agent's config:
#   gpus: {share: [{match: {model: T4}, shares: 4}]}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-share
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: shared-gpu.drayard.io}
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-share
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: gpu-share}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: gpu}]
