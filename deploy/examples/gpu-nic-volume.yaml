# One claim for a GPU, 100 Mbit/s of a NIC and a 1Gi volume, all on one PCIe root.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: trainer
spec:
  devices:
    requests:
      - name: gpu
        exactly: {deviceClassName: gpu.drayard.io}
      - name: net
        exactly: {deviceClassName: cni.networking.x-k8s.io, capacity: {requests: {bandwidth: 100M}}}
      - name: disk
        exactly: {deviceClassName: lvm.drayard.io, capacity: {requests: {size: 1Gi}}}
    constraints:
      - {requests: [gpu, net, disk], matchAttribute: resource.kubernetes.io/pcieRoot}
    config:
      - requests: [net]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              cniVersion: 1.0.0
              name: fast
              plugins:
                - type: macvlan
                  ipam: {type: static, addresses: [{address: 203.0.113.5/24}]}
      - requests: [disk]
        opaque:
          driver: lvm.drayard.io
          parameters: {apiVersion: lvm.drayard.io/v1alpha1, kind: Volume, mountPath: /scratch, fsType: ext4}
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: trainer}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: devices}]
