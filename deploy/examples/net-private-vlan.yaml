# A VLAN that no other pod in the cluster has. Select on `id` to get a certain one.
#
# The agent's config:
#   vlans:
#     - {ids: 100-101, scope: cluster}
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: tenant
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: cni.networking.x-k8s.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "eth1"
          capacity: {requests: {bandwidth: 100M}}
      - name: id
        exactly:
          deviceClassName: vlan.drayard.io
    config:
      - requests: [nic, id]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              type: vlan
              ipam: {type: static, addresses: [{address: 198.19.4.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: tenant
spec:
  resourceClaims:
    - {name: tenant, resourceClaimName: tenant}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: tenant}]
