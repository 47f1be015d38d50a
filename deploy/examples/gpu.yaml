# Any one GPU, for a pod that is not root.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: gpu
spec:
  devices:
    requests:
      - name: gpu
        exactly: {deviceClassName: gpu.drayard.io}
---
apiVersion: v1
kind: Pod
metadata:
  name: any-gpu
spec:
  resourceClaims:
    # The kubelet of 1.34 shows the GPU's health only where these two names are the same.
    - {name: gpu, resourceClaimName: gpu}
  securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: gpu}]
