# Which models may scale to zero, and after how long. Apply it in the controller's namespace:
#   kubectl apply -n drayard -f scale-to-zero-settings.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: model-scale-to-zero-config
data:
  __defaults__: |
    {"enableScaleToZero": true, "retentionPeriod": "20m"}
  critical-model: |
    {"enableScaleToZero": false}
  # A key cannot hold a slash, so this entry names its model.
  llama: |
    modelID: meta/llama-3.1-8b
    retentionPeriod: 5m
