# One virtual function of a NIC, with its MAC address and its rate set from the host.
#
# The agent's config:
#   nics:
#     - {match: {name: eth1}, sriov: {vfs: 2}}
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: firewall
spec:
  devices:
    requests:
      - name: vf
        exactly:
          deviceClassName: sriov.drayard.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "eth1"
          capacity: {requests: {bandwidth: 100M}}
    config:
      - requests: [vf]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              type: sriov
              mac: "02:00:00:00:09:01"
              ipam: {type: static, addresses: [{address: 198.19.9.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: firewall
spec:
  resourceClaims:
    - {name: firewall, resourceClaimName: firewall}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: firewall}]
