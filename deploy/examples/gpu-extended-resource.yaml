# A pod that asks in the old way. It needs the feature gate DRAExtendedResource, and the chart's
#   deviceClasses: {extendedResourceName: {nvidia: nvidia.com/gpu}}
apiVersion: v1
kind: Pod
metadata:
  name: old-way
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "86400"]
      resources:
        limits: {nvidia.com/gpu: 1}
