# Each node with the device class ssd fills a copy once. The pod gets it at /model, read-only.
# The namespace must be in the chart's controller.config.datasets.namespaces.
apiVersion: lvm.drayard.io/v1alpha1
kind: Dataset
metadata:
  name: llama
  namespace: serving
spec:
  deviceClass: ssd
  size: 64Mi
  fill:
    containers:
      - name: get
        image: busybox:1.37
        command: [sh, -c, "head -c 8000000 /dev/urandom >/data/weights; echo v1 >/data/version"]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: llama
  namespace: serving
spec:
  spec:
    devices:
      requests:
        - name: data
          exactly:
            deviceClassName: dataset.drayard.io
            selectors:
              - cel: {expression: 'device.attributes["lvm.drayard.io"].name == "llama"'}
              - cel: {expression: 'device.attributes["lvm.drayard.io"]["namespace"] == "serving"'}
      config:
        - requests: [data]
          opaque:
            driver: lvm.drayard.io
            parameters: {apiVersion: lvm.drayard.io/v1alpha1, kind: Volume, mountPath: /model}
---
apiVersion: v1
kind: Pod
metadata:
  name: server
  namespace: serving
spec:
  terminationGracePeriodSeconds: 1
  resourceClaims:
    - {name: model, resourceClaimTemplateName: llama}
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        claims: [{name: model}]
