# A macvlan on a node's only NIC. The host keeps 400M, and the NIC can never be moved.
#
# The agent's config:
#   nics:
#     - {match: {name: eth0}, bandwidth: 1G, reserve: 400M}
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: sensor
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: cni.networking.x-k8s.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "eth0"
          capacity: {requests: {bandwidth: 400M}}
    config:
      - requests: [nic]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              type: macvlan
              ipam: {type: static, addresses: [{address: 198.19.2.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: sensor
spec:
  resourceClaims:
    - {name: sensor, resourceClaimName: sensor}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: sensor}]
