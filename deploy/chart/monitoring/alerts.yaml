# Prometheus rules. They expect the jobs drayard-agent and drayard-controller, and the label `node`,
# as scrape.yaml and the chart's PodMonitor set them.
groups:
  - name: drayard-agent
    rules:
      - alert: DrayardAgentDown
        expr: max by (node) (up{job="drayard-agent"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.node }} does not answer, so no pod with a claim can start there.
      - alert: DrayardDriverNotReady
        expr: min by (node, driver) (drayard_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.driver }} is not ready on {{ $labels.node }}. Run drayard doctor there."
      - alert: DrayardOperationsFailing
        # The kubelet retries a failed prepare about once a minute.
        expr: sum by (node, driver, operation) (increase(drayard_operation_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} of {{ $labels.driver }} keeps failing on {{ $labels.node }}."
      - alert: DrayardPrepareSlow
        # The kubelet gives up at 45 s.
        expr: |
          histogram_quantile(0.9, sum by (node, driver, le) (
            rate(drayard_operation_seconds_bucket{operation="prepare"}[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the prepares of {{ $labels.driver }} on {{ $labels.node }} take more than 10 s.
      - alert: DrayardDeviceUnhealthy
        expr: min by (node, driver, device) (drayard_device_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} is unhealthy. drayard inspect there says why."
      - alert: DrayardRecordDamaged
        expr: max by (node, driver) (drayard_damaged_records) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The ledger of {{ $labels.driver }} on {{ $labels.node }} holds a record that cannot be read.
      - alert: DrayardConfigRefused
        expr: count by (job) (drayard_config_broken == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} runs on its last good config, and a new pod of it will not start."

  - name: drayard-storage
    rules:
      - alert: DrayardVolumeGroupNearlyFull
        # A thin pool may fill its group by design, and has alerts of its own.
        expr: |
          max by (node, device_class) (topolvm_volumegroup_available_bytes / topolvm_volumegroup_size_bytes) < 0.1
          unless on (node, device_class) topolvm_thinpool_size_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Less than a tenth of the class {{ $labels.device_class }} is free on {{ $labels.node }}.
      - alert: DrayardThinPoolNearlyFull
        expr: max by (node, device_class) (topolvm_thinpool_data_percent) > 85
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The thin pool of {{ $labels.device_class }} on {{ $labels.node }} is nearly full. Extend it before writes fail.
      - alert: DrayardThinPoolMetadataNearlyFull
        expr: max by (node, device_class) (topolvm_thinpool_metadata_percent) > 75
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The thin pool of {{ $labels.device_class }} on {{ $labels.node }} is short of metadata space. Once full, it needs an offline repair.

  - name: drayard-controller
    rules:
      - alert: DrayardControllerHasNoLeader
        # `up` keeps this quiet where the controller is not installed.
        expr: count(up{job="drayard-controller"}) unless sum(drayard_controller_leader) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the controller holds the Lease, so PVCs, cluster-wide pools and scale to zero stand still.
      - alert: DrayardCertificateNotRenewed
        # Renewal starts 30 days before the end.
        expr: min(drayard_controller_certificate_expiry_timestamp_seconds) - time() < 21 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The controller has no certificate, or one that ends within three weeks. Its log says why.
      - alert: DrayardModelCannotWake
        expr: sum(increase(drayard_idle_errors_total{operation="wake"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The controller keeps failing to wake models that are scaled to zero. Its log says why.
