# An all-reduce across two nodes. Each pod gets two GPUs, and for each a function of the RDMA NIC on
# its rail. Nothing here names a node, a NIC or an RDMA device.
#
# The agent's config:
#   nics:
#     - {match: {driver: mlx5_core}, sriov: {vfs: 4}}
apiVersion: network.drayard.io/v1alpha1
kind: Network
metadata:
  name: rails
spec:
  config: {type: sriov}
  pool:
    ranges: [{subnet: 198.19.60.0/25}]
---
# drayard claim train --gpu 2 --nic sriov,rdma,network=rails --aligned --nccl
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: train
spec:
  spec:
    devices:
      requests:
      - name: gpu0
        exactly:
          deviceClassName: gpu.drayard.io
          selectors:
          - cel:
              expression: has(device.attributes["drayard.io"].rail) && device.attributes["drayard.io"].rail % 2 == 0
      - name: net0
        exactly:
          deviceClassName: network.drayard.io
          selectors:
          - cel:
              expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "rails"
      - name: net0-nic
        exactly:
          deviceClassName: sriov.drayard.io
          selectors:
          - cel:
              expression: has(device.attributes["drayard.io"].rail) && device.attributes["drayard.io"].rail % 2 == 0
          - cel:
              expression: has(device.attributes["cni.dra.networking.x-k8s.io"].rdma) && device.attributes["cni.dra.networking.x-k8s.io"].rdma == true
      - name: gpu1
        exactly:
          deviceClassName: gpu.drayard.io
          selectors:
          - cel:
              expression: has(device.attributes["drayard.io"].rail) && device.attributes["drayard.io"].rail % 2 == 1
      - name: net1
        exactly:
          deviceClassName: network.drayard.io
          selectors:
          - cel:
              expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "rails"
      - name: net1-nic
        exactly:
          deviceClassName: sriov.drayard.io
          selectors:
          - cel:
              expression: has(device.attributes["drayard.io"].rail) && device.attributes["drayard.io"].rail % 2 == 1
          - cel:
              expression: has(device.attributes["cni.dra.networking.x-k8s.io"].rdma) && device.attributes["cni.dra.networking.x-k8s.io"].rdma == true
      constraints:
      - requests:
        - gpu0
        - net0-nic
        matchAttribute: drayard.io/rail
      - requests:
        - gpu1
        - net1-nic
        matchAttribute: drayard.io/rail
      config:
      - opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            nccl: true
        requests:
        - net0-nic
        - net0
      - opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            nccl: true
        requests:
        - net1-nic
        - net1
---
# It gives the first pod the name train-0.train, at which the ranks meet.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {batch.kubernetes.io/job-name: train}}
      resourceClaims:
        - {name: devices, resourceClaimTemplateName: train}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
      containers:
        - name: main
          image: nvcr.io/nvidia/pytorch:25.06-py3   # it has libibverbs, which RDMA needs
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - --no-python
            - python
            - -c
            - |
              import os, torch, torch.distributed as dist
              torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
              dist.init_process_group("nccl")
              ones = torch.ones(1 << 28, device="cuda")
              dist.all_reduce(ones)
              print(f"rank {dist.get_rank()} counts {ones[0]:.0f} ranks")
              dist.destroy_process_group()
          env:
            - {name: NCCL_DEBUG, value: INFO}           # logs the devices that NCCL takes
            - {name: UCX_CONFIG_DIR, value: /etc/ucx}   # for a UCX that was built with another prefix
          securityContext:
            capabilities: {add: [IPC_LOCK]}             # RDMA pins memory
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
          resources:
            claims: [{name: devices}]
