# `make reference` turns the comments in this file into docs/reference/chart-values.md.

# The one image of the agent, the controller and the proxy.
image:
  # Where you pushed the image that deploy/Containerfile builds.
  repository: localhost/drayard
  # The chart's appVersion if empty.
  tag: ""
  # A digest, if given, wins over the tag.
  digest: ""
  # `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# A driver that is off publishes nothing, and its DeviceClasses and permissions are left out.
drivers:
  # NICs, networks, and VLAN and VXLAN ids.
  network: true
  # LVM volumes, for claims and for PVCs.
  storage: true
  # GPUs and their partitions.
  gpu: true

# The agent's config file: see docs/reference/config.md. A change takes effect with no restart,
# except for cni.nri-socket, whose folder is mounted. Empty is valid, and helm refuses an unknown key.
config: {}

# Folders on the nodes. docs/guides/install.md has the values for k3s, RKE2, MicroK8s and CRI-O.
host:
  # The kubelet's `--root-dir`.
  kubeletDir: /var/lib/kubelet
  # The ledger of prepared claims. It must survive a reboot.
  stateDir: /var/lib/drayard
  # A folder from which the container runtime reads CDI specs.
  cdiDir: /var/run/cdi

# The logs of the agent, the controller and the proxy.
log:
  # `text` or `json`.
  format: text
  # `debug`, `info`, `warning` or `error`.
  level: info

# The DaemonSet.
agent:
  # The agent runs on all Linux nodes. To adopt Drayard node by node, put a label of your own here.
  nodeSelector: {}
  # The pod's affinity.
  affinity: {}
  # Nodes with GPUs or special NICs are usually tainted.
  tolerations:
    - operator: Exists
  # The pod's PriorityClass.
  priorityClassName: system-node-critical
  # On the node's own network: /metrics, /healthz and /readyz.
  port: 9470
  # How many agents an upgrade replaces at once.
  maxUnavailable: 10%
  # No limit: the host's lvm, mkfs and CNI plugins run in this container's cgroup. It idles at a
  # hundredth of this request, which is its share of a busy node while pods wait for it.
  resources:
    requests: {cpu: 200m, memory: 128Mi}
  # More annotations for the pod.
  podAnnotations: {}
  # More labels for the pod.
  podLabels: {}
  # More environment variables for the container.
  env: []
  # More volumes for the pod.
  volumes: []
  # More mounts for the container.
  volumeMounts: []

# The Deployment.
controller:
  # Needed for PVCs, Datasets, cluster-wide pools, Multus's annotations, quotas, profiles and scale to
  # zero. Other claims need only the agent.
  enabled: true
  # All replicas answer webhooks. The one that holds the Lease does the rest.
  replicas: 2
  # The controller's config file: see docs/reference/config.md. It is reloaded too.
  config: {}
  # The pod's node selector.
  nodeSelector: {}
  # The pod's affinity.
  affinity: {}
  # The pod's tolerations.
  tolerations: []
  # The pod's PriorityClass.
  priorityClassName: system-cluster-critical
  # No limit: its memory grows with the cluster.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  # More annotations for the pod.
  podAnnotations: {}
  # More labels for the pod.
  podLabels: {}
  # More environment variables for the container.
  env: []
  # More volumes for the pod.
  volumes: []
  # More mounts for the container.
  volumeMounts: []

# The proxy that holds a sleeping model's requests: see docs/guides/scale-to-zero.md.
hold:
  # Install it, and let the controller divert the Services that workloads name in drayard.io/hold.
  enabled: false
  # Each replica can hold requests and wake models.
  replicas: 2
  # How many requests may wait for one model, in one replica.
  maxRequests: 256
  # How large their bodies may be together.
  maxBytes: 64Mi
  # How long a request may wait. Let it cover the pod's start and the loading of the model.
  timeoutSeconds: 600
  # More paths of health checks or metrics, whose GET wakes no model.
  quietPaths: []
  # The pod's node selector.
  nodeSelector: {}
  # The pod's affinity.
  affinity: {}
  # The pod's tolerations.
  tolerations: []
  # The pod's PriorityClass.
  priorityClassName: system-cluster-critical
  # No limit: each model that is waking may add `maxBytes`.
  resources:
    requests: {cpu: 20m, memory: 96Mi}
  # More annotations for the pod.
  podAnnotations: {}
  # More labels for the pod.
  podLabels: {}

# The DeviceClasses that the chart installs.
deviceClasses:
  # Serve pods that ask for a GPU in the old way, under resources.limits. Each entry is a vendor
  # and a resource name, as in `{nvidia: nvidia.com/gpu, amd: amd.com/gpu}`, and adds the class
  # VENDOR.gpu.drayard.io. It needs the feature gate DRAExtendedResource.
  extendedResourceName: {}
  # Trusted config for every claim of a class, as a DeviceClass's spec.config, by class name.
  config: {}

# Admission policies, which docs/design/security.md explains.
policies:
  # Let each agent write only the objects of its own node.
  confineAgents: true
  # Refuse the claims that crash the scheduler of Kubernetes 1.34. `auto` means on 1.34 only.
  guardScheduler: auto

# Objects for Prometheus and Grafana, which docs/guides/monitoring.md explains.
monitoring:
  # A PodMonitor. The CRDs of the Prometheus Operator must be installed.
  podMonitor: false
  # A PrometheusRule with the alerts. It needs those CRDs too.
  prometheusRule: false
  # A ConfigMap that Grafana's dashboard sidecar finds.
  dashboard: false
  # Added to these three, for your Prometheus's selectors.
  labels: {}
