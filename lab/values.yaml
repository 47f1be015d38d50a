# The chart's values in the lab.
image: {repository: localhost/drayard, tag: lab, pullPolicy: Never}

config:
  device-classes:
    - {name: ssd, volume-group: vg0, default: true, spare-gb: 0}
    - {name: bulk, volume-group: vg1, spare-gb: 0}
  nics:
    - {match: {name: "eth[12]"}, bandwidth: 1G}
  gpus: {render-drivers: [virtio_gpu]}
  cni: {bin-dirs: [/opt/cni/bin]}

agent:
  # Tests make Nodes that have no kubelet, and stop one node's agent with a label.
  nodeSelector: {lab.drayard.io/kubelet: "true"}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: lab.drayard.io/no-agent, operator: DoesNotExist}]

controller:
  nodeSelector: {lab.drayard.io/kind: namespace}
  config:
    multus: {namespaces: [multus-*], parents: [mul*]}

hold:
  enabled: true
  nodeSelector: {lab.drayard.io/kind: namespace}
