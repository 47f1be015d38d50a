# A whole NIC moves into the pod, and returns to the host when the pod ends.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: router
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: movable-nic.drayard.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "eth1"
    config:
      - requests: [nic]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              type: host-device
              ipam: {type: static, addresses: [{address: 198.19.1.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: router
spec:
  resourceClaims:
    - {name: router, resourceClaimName: router}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: router}]
