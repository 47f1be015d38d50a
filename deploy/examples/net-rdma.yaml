# A whole RoCE NIC moves into the pod, with its RDMA device.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: verbs
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: movable-nic.drayard.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].?rdmaProtocol.orValue("") == "roce"
    config:
      - requests: [nic]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            config:
              type: host-device
              ipam: {type: static, addresses: [{address: 198.19.14.1/24}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: verbs
spec:
  resourceClaims:
    - {name: verbs, resourceClaimName: verbs}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37 # yours, with rdma-core
      command: [sleep, "86400"]
      securityContext:
        capabilities: {add: [IPC_LOCK]} # to register more memory than the runtime's limit
      resources:
        claims: [{name: verbs}]
