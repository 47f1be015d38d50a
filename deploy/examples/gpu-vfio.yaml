# A whole GPU for a virtual machine. It is bound to vfio-pci for as long as the pod has it.
#
# The agent's config:
#   gpus: {vfio: true}
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: guest
spec:
  devices:
    requests:
      - name: gpu
        exactly: {deviceClassName: vfio-gpu.drayard.io}
    config:
      - requests: [gpu]
        opaque:
          driver: gpu.drayard.io
          parameters: {apiVersion: gpu.drayard.io/v1alpha1, kind: Gpu, vfio: true}
---
apiVersion: v1
kind: Pod
metadata:
  name: guest
spec:
  resourceClaims:
    - {name: guest, resourceClaimName: guest}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37 # yours, with QEMU
      command: [sleep, "86400"]
      resources:
        claims: [{name: guest}]
