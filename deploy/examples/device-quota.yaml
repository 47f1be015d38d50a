# What the namespace's claims, PVCs, inline volumes and Datasets may take between them.
apiVersion: drayard.io/v1alpha1
kind: DeviceQuota
metadata:
  name: team
spec:
  hard: {bandwidth: 1500M, size: 2Ti, throughput: 1Gi}
