# VXLAN 5000 over the uplink. One pod on each node can hold it, and those pods see each other.
#
# The agent's config:
#   nics:
#     - {match: {name: eth0}, bandwidth: 1G, reserve: 400M}
#   vxlans:
#     - {ids: 5000-5009, remote: 239.1.1.1}
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: tunnel
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: cni.networking.x-k8s.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "eth0"
          capacity: {requests: {bandwidth: 100M}}
      - name: id
        exactly:
          deviceClassName: vxlan.drayard.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].id == 5000
    config:
      - requests: [nic, id]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              type: vxlan
              ipam: {type: static, addresses: [{address: 198.19.10.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: tunnel
spec:
  resourceClaims:
    - {name: tunnel, resourceClaimName: tunnel}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: tunnel}]
