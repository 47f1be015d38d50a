# Prometheus rules that give GPUs' series the names of their pods. Those names need
# `metrics: {holders: true}` in the agents' config, and `honor_labels`, as in scrape.yaml.
#
# A GPU may have several holders, so a holder is always the "many" side of a join. The exporters'
# own `pod` and `namespace` are dropped: they are empty, or name the exporter's pod.
groups:
  - name: drayard-gpus
    rules:
      - record: pod_device:gpu_holder:info
        expr: |
          max by (node, device, uuid, gpu_instance, namespace, pod, claim) (
            drayard_device_holder{driver="gpu.drayard.io"})

      # The same with dcgm-exporter's labels. Join on (UUID, GPU_I_ID).
      - record: pod_device:dcgm_holder:info
        expr: |
          label_replace(
            label_replace(pod_device:gpu_holder:info{uuid!=""}, "UUID", "$1", "uuid", "(.*)"),
            "GPU_I_ID", "$1", "gpu_instance", "(.*)")

      # The same with the labels of AMD's exporter, whose UUID is not ROCm's. Join on
      # (serial_number, gpu_partition_id). The two GPUs of an MI250 have one serial number, and
      # cannot be told apart.
      - record: pod_device:amd_holder:info
        expr: |
          label_replace(
            label_replace(
              pod_device:gpu_holder:info * on (node, device) group_left (serial_number)
                max by (node, device, serial_number) (drayard_gpu_info{vendor="amd", serial_number!=""}),
              "gpu_partition_id", "0", "gpu_instance", ""),
            "gpu_partition_id", "$1", "gpu_instance", "(.+)")
          unless on (serial_number)
            count by (serial_number) (max by (node, device, serial_number) (drayard_gpu_info{gpu_instance=""})) > 1

      # Each of these takes the agent's own reading, or else an exporter's.
      - record: pod_device:gpu_utilization:ratio
        expr: |
          max by (node, device, namespace, pod, claim) (
            pod_device:gpu_holder:info * on (node, device) group_left ()
              max by (node, device) (drayard_gpu_utilization_ratio)
            or on (node, device)
            pod_device:dcgm_holder:info * on (UUID, GPU_I_ID) group_left () (
              max by (UUID, GPU_I_ID) (DCGM_FI_DEV_GPU_UTIL{GPU_I_ID=""}) / 100
              or max by (UUID, GPU_I_ID) (DCGM_FI_PROF_GR_ENGINE_ACTIVE))
            or on (node, device)
            pod_device:amd_holder:info{gpu_instance=""} * on (serial_number) group_left ()
              max by (serial_number) (gpu_gfx_activity or amd_gpu_gfx_activity) / 100)

      - record: pod_device:gpu_memory_used:bytes
        expr: |
          max by (node, device, namespace, pod, claim) (
            pod_device:gpu_holder:info * on (node, device) group_left ()
              max by (node, device) (drayard_gpu_memory_used_bytes)
            or on (node, device)
            pod_device:dcgm_holder:info * on (UUID, GPU_I_ID) group_left ()
              max by (UUID, GPU_I_ID) (DCGM_FI_DEV_FB_USED) * 2^20
            or on (node, device)
            pod_device:amd_holder:info * on (serial_number, gpu_partition_id) group_left ()
              max by (serial_number, gpu_partition_id) (
                label_replace(gpu_used_vram or amd_gpu_used_vram, "gpu_partition_id", "0", "gpu_partition_id", "NA|")
              ) * 2^20)

      # A partition has no power of its own.
      - record: pod_device:gpu_power:watts
        expr: |
          max by (node, device, namespace, pod, claim) (
            pod_device:gpu_holder:info * on (node, device) group_left ()
              max by (node, device) (drayard_gpu_power_watts)
            or on (node, device)
            pod_device:dcgm_holder:info{gpu_instance=""} * on (UUID) group_left ()
              max by (UUID) (DCGM_FI_DEV_POWER_USAGE)
            or on (node, device)
            pod_device:amd_holder:info{gpu_instance=""} * on (serial_number) group_left ()
              max by (serial_number) (gpu_power_usage or amd_gpu_power_usage))

      - alert: DrayardGpuHeldButIdle
        # The second half is for agents that do not name holders.
        expr: |
          max by (node, device, namespace, pod) (pod_device:gpu_utilization:ratio) < 0.02
          or on (node, device) (
            max by (node, device) (drayard_gpu_utilization_ratio) < 0.02
            and on (node, device) drayard_device_claims{driver="gpu.drayard.io"} > 0)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.device }} on {{ $labels.node }} has been idle for an hour, and
            {{ with $labels.pod }}the pod {{ $labels.namespace }}/{{ . }}{{ else }}a claim{{ end }} holds it.
      - alert: DrayardGpuNotAnswering
        expr: min by (node, device) (drayard_gpu_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The driver of {{ $labels.device }} on {{ $labels.node }} gives no reading. See dmesg there.
