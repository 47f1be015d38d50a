# For `promtool test rules`. Each case has a series that must fire and one that must not.
rule_files: [../../deploy/chart/monitoring/alerts.yaml]
tests:
  - name: a node in trouble alerts, and one that is briefly down for an upgrade does not
    input_series:
      - {series: 'up{job="drayard-agent", node="a"}', values: 0x20}
      - {series: 'up{job="drayard-agent", node="b"}', values: 1x17 0 0 0}
      - {series: 'drayard_ready{node="c", driver="lvm.drayard.io"}', values: 0x20}
      - {series: 'drayard_ready{node="c", driver="gpu.drayard.io"}', values: 1x20}
      - {series: 'drayard_device_healthy{node="c", driver="d", device="nic-0"}', values: 0x20}
      - {series: 'drayard_device_healthy{node="c", driver="d", device="nic-1"}', values: 1x20}
      - {series: 'drayard_damaged_records{node="c", driver="d"}', values: 1x20}
      - {series: 'drayard_damaged_records{node="b", driver="d"}', values: 0x20}
      - {series: 'drayard_config_broken{job="drayard-agent", node="b"}', values: 1x20}
      - {series: 'drayard_config_broken{job="drayard-agent", node="c"}', values: 1x20}
      - {series: 'drayard_config_broken{job="drayard-controller", node="c"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, node, job, device) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DrayardAgentDown", node="a"}', value: 1}
          - {labels: '{alertname="DrayardDriverNotReady", node="c"}', value: 1}
          - {labels: '{alertname="DrayardDeviceUnhealthy", node="c", device="nic-0"}', value: 1}
          - {labels: '{alertname="DrayardRecordDamaged", node="c"}', value: 1}
          - {labels: '{alertname="DrayardConfigRefused", job="drayard-agent"}', value: 1}
    alert_rule_test:
      - alertname: DrayardDriverNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, node: c, driver: lvm.drayard.io}
            exp_annotations: {summary: lvm.drayard.io is not ready on c. Run drayard doctor there.}

  - name: lasting errors and slowness alert, and one failure does not
    input_series:
      - {series: 'drayard_operation_errors_total{node="a", operation="prepare"}', values: 0+1x30}
      - {series: 'drayard_operation_errors_total{node="b", operation="prepare"}', values: 0x26 1x3}
      - {series: 'drayard_operation_seconds_bucket{node="a", operation="prepare", le="10"}', values: 0+1x30}
      - {series: 'drayard_operation_seconds_bucket{node="a", operation="prepare", le="45"}', values: 0+2x30}
      - {series: 'drayard_operation_seconds_bucket{node="a", operation="prepare", le="+Inf"}', values: 0+2x30}
      - {series: 'drayard_operation_seconds_bucket{node="b", operation="prepare", le="10"}', values: 0+19x30}
      - {series: 'drayard_operation_seconds_bucket{node="b", operation="prepare", le="45"}', values: 0+20x30}
      - {series: 'drayard_operation_seconds_bucket{node="b", operation="prepare", le="+Inf"}', values: 0+20x30}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DrayardOperationsFailing", node="a"}', value: 1}
          - {labels: '{alertname="DrayardPrepareSlow", node="a"}', value: 1}

  - name: full storage alerts, and a group that a roomy thin pool fills does not
    input_series:
      - {series: 'topolvm_volumegroup_size_bytes{node="a", device_class="full"}', values: 100x40}
      - {series: 'topolvm_volumegroup_available_bytes{node="a", device_class="full"}', values: 5x40}
      - {series: 'topolvm_volumegroup_size_bytes{node="a", device_class="roomy"}', values: 100x40}
      - {series: 'topolvm_volumegroup_available_bytes{node="a", device_class="roomy"}', values: 50x40}
      - {series: 'topolvm_volumegroup_size_bytes{node="a", device_class="thin"}', values: 100x40}
      - {series: 'topolvm_volumegroup_available_bytes{node="a", device_class="thin"}', values: 0x40}
      - {series: 'topolvm_thinpool_size_bytes{node="a", device_class="thin"}', values: 100x40}
      - {series: 'topolvm_thinpool_data_percent{node="a", device_class="thin"}', values: 50x40}
      - {series: 'topolvm_thinpool_metadata_percent{node="a", device_class="thin"}', values: 50x40}
      - {series: 'topolvm_thinpool_data_percent{node="a", device_class="tight"}', values: 90x40}
      - {series: 'topolvm_thinpool_metadata_percent{node="a", device_class="tight"}', values: 80x40}
    promql_expr_test:
      - expr: count by (alertname, device_class) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DrayardVolumeGroupNearlyFull", device_class="full"}', value: 1}
          - {labels: '{alertname="DrayardThinPoolNearlyFull", device_class="tight"}', value: 1}
          - {labels: '{alertname="DrayardThinPoolMetadataNearlyFull", device_class="tight"}', value: 1}

  - name: a controller alerts once it loses its leader, lets its certificate run down or cannot wake a model
    input_series:
      - {series: 'up{job="drayard-controller", instance="a"}', values: 1x140}
      - {series: 'drayard_controller_leader{instance="a"}', values: 1x70 0x70}
      - {series: 'drayard_controller_certificate_expiry_timestamp_seconds{instance="a"}', values: 2600000x70 1000000x70}
      - {series: 'drayard_idle_errors_total{operation="wake"}', values: 0x70 1+1x70}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 70m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="DrayardControllerHasNoLeader"}', value: 1}
          - {labels: '{alertname="DrayardCertificateNotRenewed"}', value: 1}
          - {labels: '{alertname="DrayardModelCannotWake"}', value: 1}
