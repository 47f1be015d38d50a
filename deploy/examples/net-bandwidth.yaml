# Half of a 1G NIC, which the scheduler sets aside and the pod cannot exceed.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: stream
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: cni.networking.x-k8s.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "eth1"
          capacity: {requests: {bandwidth: 500M}}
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
              ipam: {type: static, addresses: [{address: 198.19.5.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: stream
spec:
  resourceClaims:
    - {name: stream, resourceClaimName: stream}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        claims: [{name: stream}]
