# One virtual function for DPDK. It is bound to vfio-pci for as long as the pod has it, with its
# MAC address and its rate set from the host.
#
# The agent's config:
#   nics:
#     - {match: {name: eth1}, sriov: {vfs: 2}, vfio: true}
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: forwarder
spec:
  devices:
    requests:
      - name: port
        exactly:
          deviceClassName: sriov.drayard.io
          selectors:
            - cel:
                expression: device.attributes["cni.dra.networking.x-k8s.io"].?vfio.orValue(false)
          capacity: {requests: {bandwidth: 100M}}
    config:
      - requests: [port]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            config: {type: vfio, mac: "02:00:00:00:0d:01"}
---
apiVersion: v1
kind: Pod
metadata:
  name: forwarder
spec:
  resourceClaims:
    - {name: forwarder, resourceClaimName: forwarder}
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37 # yours, with DPDK
      command: [sleep, "86400"]
      securityContext:
        capabilities: {drop: [ALL], add: [IPC_LOCK]} # vfio pins the memory that the NIC uses
      resources:
        claims: [{name: forwarder}]
