# An IPv4 and an IPv6 address from a pool of the whole cluster. A third pod stays Pending.
#
# The agent's config:
#   networks:
#     - name: backend
#       parent: eth1
#       config: {type: macvlan}
#       pool:
#         ranges:
#           - {subnet: 198.19.3.0/29, gateway: 198.19.3.1, exclude: [198.19.3.2-198.19.3.4]}
#           - {subnet: "2001:db8:3::/64"}
#         routes: [{dst: 198.19.128.0/24}]
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: replica
spec:
  spec:
    devices:
      requests:
        - name: network
          exactly:
            deviceClassName: network.drayard.io
            selectors:
              - cel:
                  expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "backend"
---
apiVersion: v1
kind: Pod
metadata:
  name: replica
spec:
  resourceClaims:
    - {name: net, resourceClaimTemplateName: replica}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: net}]
