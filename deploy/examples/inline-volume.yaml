# A volume that the pod describes itself, in GiB. It needs no controller, and ends with the pod.
# The stock scheduler does not count it: where you can, use a claim, as in scratch-volume.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: inline
spec:
  terminationGracePeriodSeconds: 1
  volumes:
    - name: cache
      csi:
        driver: topolvm.io
        fsType: ext4
        volumeAttributes:
          topolvm.io/size: "1"
          topolvm.io/device-class: ssd
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, infinity]
      volumeMounts: [{name: cache, mountPath: /cache}]
