# The pod goes only to a node where the plugin that it needs is installed and ready.
# Here that is a vendor's own, which the operator has let claims use.
#
# The agent's config:
#   cni:
#     allow: {acme: [ipam]}
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: probe
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: cni.networking.x-k8s.io
          selectors:
            - cel:
                expression: >-
                  "acme" in device.attributes["plugins.drayard.io"]
                  && device.attributes["cni.dra.networking.x-k8s.io"].name == "eth1"
          capacity: {requests: {bandwidth: 10M}}
    config:
      - requests: [nic]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              type: acme
              ipam: {type: static, addresses: [{address: 198.19.6.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: probe
spec:
  resourceClaims:
    - {name: probe, resourceClaimName: probe}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: probe}]
