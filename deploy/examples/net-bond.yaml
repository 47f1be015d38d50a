# Two NICs, bonded in the pod. For VFs of two NICs, use the class sriov.drayard.io in both requests.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: gateway
spec:
  devices:
    requests:
      - name: first
        exactly:
          deviceClassName: movable-nic.drayard.io
      - name: second
        exactly:
          deviceClassName: movable-nic.drayard.io
    constraints:
      - {requests: [first, second], distinctAttribute: cni.dra.networking.x-k8s.io/name}
    config:
      - requests: [first, second]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              type: bond
              mode: active-backup
              ipam: {type: static, addresses: [{address: 198.19.8.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: gateway
spec:
  resourceClaims:
    - {name: gateway, resourceClaimName: gateway}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: gateway}]
