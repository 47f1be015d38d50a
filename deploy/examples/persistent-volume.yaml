# Data that outlives its pod. The volume is made on the node that the scheduler picks for the pod.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-ssd
provisioner: topolvm.io
parameters:
  topolvm.io/device-class: ssd
  csi.storage.k8s.io/fstype: ext4
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
mountOptions: [noatime]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  storageClassName: local-ssd
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 256Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: database
spec:
  securityContext: {runAsUser: 1000, fsGroup: 2000}
  terminationGracePeriodSeconds: 1
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: data}}
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, infinity]
      volumeMounts: [{name: data, mountPath: /data}]
