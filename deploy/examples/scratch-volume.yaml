# A pod that is not root gets 1Gi of xfs at /scratch. The volume ends with the pod.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: scratch
spec:
  spec:
    devices:
      requests:
        - name: disk
          exactly:
            deviceClassName: lvm.drayard.io
            selectors:
              - cel: {expression: 'device.attributes["lvm.drayard.io"].class == "ssd"'}
            capacity: {requests: {size: 1Gi}}
      config:
        - requests: [disk]
          opaque:
            driver: lvm.drayard.io
            parameters:
              apiVersion: lvm.drayard.io/v1alpha1
              kind: Volume
              fsType: xfs
              mountPath: /scratch
              owner: 1000
              mode: "0700"
---
apiVersion: v1
kind: Pod
metadata:
  name: scratch
spec:
  securityContext: {runAsUser: 1000, runAsGroup: 1000}
  terminationGracePeriodSeconds: 1
  resourceClaims:
    - {name: scratch, resourceClaimTemplateName: scratch}
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        claims: [{name: scratch}]
