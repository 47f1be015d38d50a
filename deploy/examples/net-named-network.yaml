# A network that exists on some nodes only. The pod names it, and needs no CNI config.
#
# The agent's config:
#   networks:
#     - name: storage
#       parent: eth1
#       node-selector: {example.com/rack: a}
#       config: {cniVersion: 1.0.0, plugins: [{type: macvlan, mtu: 1400}]}
#       pool:
#         ranges:
#           - {node: node1, subnet: 198.19.7.0/24, include: [198.19.7.10-198.19.7.11]}
#           - {node: node2, subnet: 198.19.7.0/24, include: [198.19.7.20-198.19.7.21]}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: backup
spec:
  spec:
    devices:
      requests:
        - name: network
          exactly:
            deviceClassName: network.drayard.io
            selectors:
              - cel:
                  expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "storage"
---
apiVersion: v1
kind: Pod
metadata:
  name: backup
spec:
  resourceClaims:
    - {name: net, resourceClaimTemplateName: backup}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: net}]
