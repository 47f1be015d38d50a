# For `promtool test rules`. The exporters' series have the labels that their sources give them.
rule_files: [../../deploy/chart/monitoring/gpus.yaml]
tests:
  - name: dcgm-exporter's series reach the pods of whole, shared and MIG GPUs
    input_series:
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g0", uuid="GPU-0", pod="whole"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g1", uuid="GPU-1", pod="one"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g1", uuid="GPU-1", pod="two"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="m3", uuid="GPU-2", gpu_instance="3", pod="mig3"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="m4", uuid="GPU-2", gpu_instance="4", pod="mig4"}', values: 1x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-0", namespace="gpu-operator", pod="exporter"}', values: 50x70}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-0", namespace="gpu-operator", pod="exporter"}', values: 0.4x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-1", namespace="gpu-operator", pod="exporter"}', values: 25x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-free", namespace="gpu-operator", pod="exporter"}', values: 99x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-2", GPU_I_ID="3", namespace="gpu-operator", pod="exporter"}', values: 0x70}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-2", GPU_I_ID="3", namespace="gpu-operator", pod="exporter"}', values: 0.75x70}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-2", GPU_I_ID="4", namespace="gpu-operator", pod="exporter"}', values: 0.125x70}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-0", namespace="gpu-operator", pod="exporter"}', values: 900x70}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-2", GPU_I_ID="4", namespace="gpu-operator", pod="exporter"}', values: 40x70}
      - {series: 'DCGM_FI_DEV_POWER_USAGE{UUID="GPU-0", namespace="gpu-operator", pod="exporter"}', values: 300x70}
      - {series: 'DCGM_FI_DEV_POWER_USAGE{UUID="GPU-2", GPU_I_ID="4", namespace="gpu-operator", pod="exporter"}', values: 200x70}
    promql_expr_test:
      - expr: sum by (pod) (pod_device:gpu_utilization:ratio)
        eval_time: 5m
        exp_samples:
          - {labels: '{pod="whole"}', value: 0.5}
          - {labels: '{pod="one"}', value: 0.25}
          - {labels: '{pod="two"}', value: 0.25}
          - {labels: '{pod="mig3"}', value: 0.75}
          - {labels: '{pod="mig4"}', value: 0.125}
      - expr: sum by (pod) (pod_device:gpu_memory_used:bytes / 2^20)
        eval_time: 5m
        exp_samples:
          - {labels: '{pod="whole"}', value: 900}
          - {labels: '{pod="mig4"}', value: 40}
      - expr: sum by (pod) (pod_device:gpu_power:watts)
        eval_time: 5m
        exp_samples:
          - {labels: '{pod="whole"}', value: 300}

  - name: those of AMD's exporter do too, with or without a prefix, unless two GPUs share a serial number
    input_series:
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g0", pod="whole"}', values: 1x70}
      - {series: 'drayard_gpu_info{node="a", device="g0", vendor="amd", serial_number="S0"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g1", pod="old"}', values: 1x70}
      - {series: 'drayard_gpu_info{node="a", device="g1", vendor="amd", serial_number="S1"}', values: 1x70}
      - {series: 'drayard_gpu_info{node="a", device="g2", vendor="amd", serial_number="S2"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g2-p0", gpu_instance="0", pod="p0"}', values: 1x70}
      - {series: 'drayard_gpu_info{node="a", device="g2-p0", vendor="amd", serial_number="S2", gpu_instance="0"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g2-p1", gpu_instance="1", pod="p1"}', values: 1x70}
      - {series: 'drayard_gpu_info{node="a", device="g2-p1", vendor="amd", serial_number="S2", gpu_instance="1"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g3", pod="twin"}', values: 1x70}
      - {series: 'drayard_gpu_info{node="a", device="g3", vendor="amd", serial_number="S3"}', values: 1x70}
      - {series: 'drayard_gpu_info{node="a", device="g4", vendor="amd", serial_number="S3"}', values: 1x70}
      - {series: 'gpu_gfx_activity{serial_number="S0", gpu_partition_id="0"}', values: 50x70}
      - {series: 'amd_gpu_gfx_activity{serial_number="S1", gpu_partition_id="NA"}', values: 25x70}
      - {series: 'gpu_gfx_activity{serial_number="S2", gpu_partition_id="0"}', values: 10x70}
      - {series: 'gpu_gfx_activity{serial_number="S3", gpu_partition_id="NA"}', values: 10x70}
      - {series: 'gpu_used_vram{serial_number="S0", gpu_partition_id="0"}', values: 900x70}
      - {series: 'amd_gpu_used_vram{serial_number="S1", gpu_partition_id="NA"}', values: 800x70}
      - {series: 'gpu_used_vram{serial_number="S2", gpu_partition_id="0"}', values: 30x70}
      - {series: 'gpu_used_vram{serial_number="S2", gpu_partition_id="1"}', values: 31x70}
      - {series: 'gpu_power_usage{serial_number="S0", gpu_partition_id="0"}', values: 400x70}
      - {series: 'gpu_power_usage{serial_number="S2", gpu_partition_id="0"}', values: 500x70}
    promql_expr_test:
      - expr: sum by (pod) (pod_device:gpu_utilization:ratio)
        eval_time: 5m
        exp_samples:
          - {labels: '{pod="whole"}', value: 0.5}
          - {labels: '{pod="old"}', value: 0.25}
      - expr: sum by (pod) (pod_device:gpu_memory_used:bytes / 2^20)
        eval_time: 5m
        exp_samples:
          - {labels: '{pod="whole"}', value: 900}
          - {labels: '{pod="old"}', value: 800}
          - {labels: '{pod="p0"}', value: 30}
          - {labels: '{pod="p1"}', value: 31}
      - expr: sum by (pod) (pod_device:gpu_power:watts)
        eval_time: 5m
        exp_samples:
          - {labels: '{pod="whole"}', value: 400}

  - name: the agent's own readings win, and a GPU that is held but idle alerts once
    input_series:
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g0", uuid="GPU-0", pod="idle"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="a", device="g1", pod="bursts"}', values: 1x70}
      - {series: 'drayard_device_holder{driver="gpu.drayard.io", namespace="ml", node="b", device="g0", pod="busy"}', values: 1x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-0"}', values: 90x70}
      - {series: 'drayard_gpu_utilization_ratio{node="a", device="g0"}', values: 0x70}
      - {series: 'drayard_device_claims{driver="gpu.drayard.io", node="a", device="g0"}', values: 1x70}
      - {series: 'drayard_gpu_utilization_ratio{node="a", device="g1"}', values: 0x30 1 0x39}
      - {series: 'drayard_device_claims{driver="gpu.drayard.io", node="a", device="g1"}', values: 1x70}
      - {series: 'drayard_gpu_utilization_ratio{node="b", device="g0"}', values: 0.5x70}
      - {series: 'drayard_device_claims{driver="gpu.drayard.io", node="b", device="g0"}', values: 1x70}
      - {series: 'drayard_gpu_utilization_ratio{node="c", device="g0"}', values: 0x70}
      - {series: 'drayard_device_claims{driver="gpu.drayard.io", node="c", device="g0"}', values: 1x70}
      - {series: 'drayard_gpu_utilization_ratio{node="c", device="g1"}', values: 0x70}
      - {series: 'drayard_device_claims{driver="gpu.drayard.io", node="c", device="g1"}', values: 0x70}
      - {series: 'drayard_gpu_up{node="a", device="g0"}', values: 1x70}
      - {series: 'drayard_gpu_up{node="d", device="g0"}', values: 0x70}
    promql_expr_test:
      - expr: sum by (pod) (pod_device:gpu_utilization:ratio)
        eval_time: 5m
        exp_samples:
          - {labels: '{pod="idle"}', value: 0}
          - {labels: '{pod="bursts"}', value: 0}
          - {labels: '{pod="busy"}', value: 0.5}
    alert_rule_test:
      - alertname: DrayardGpuHeldButIdle
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, node: a, device: g0, namespace: ml, pod: idle}
            exp_annotations: {summary: "g0 on a has been idle for an hour, and the pod ml/idle holds it."}
          - exp_labels: {severity: info, node: c, device: g0}
            exp_annotations: {summary: "g0 on c has been idle for an hour, and a claim holds it."}
      - alertname: DrayardGpuNotAnswering
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: d, device: g0}
            exp_annotations: {summary: The driver of g0 on d gives no reading. See dmesg there.}
