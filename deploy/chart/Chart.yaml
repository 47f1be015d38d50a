apiVersion: v2
name: drayard
description: NICs, LVM volumes and GPUs for Kubernetes pods, from one DRA DaemonSet
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.34.0-0"
keywords: [dra, cni, lvm, gpu]
