# For a Prometheus that runs without the operator: list this file under scrape_config_files.
scrape_configs:
  - job_name: drayard
    # TopoLVM's metrics carry a `node` of their own.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app.kubernetes.io/name=drayard}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
        target_label: job
        replacement: drayard-$1
