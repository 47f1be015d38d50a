# A model with one GPU for each replica, which gives them back when nobody asks it anything.
# Its settings are in scale-to-zero-settings.yaml; docs/guides/scale-to-zero.md has the rest.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: llama-gpu
spec:
  spec:
    devices:
      requests:
        - {name: gpu, exactly: {deviceClassName: gpu.drayard.io}}
---
apiVersion: v1
kind: Service
metadata:
  name: llama
spec:
  selector: {app: llama}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llama
  annotations:
    # The name that the server reports as model_name. This line lets it sleep.
    drayard.io/model-id: meta/llama-3.1-8b
    # For a request to its Service to wake it, install the proxy and add this:
    # drayard.io/hold: llama
spec:
  replicas: 2
  selector:
    matchLabels: {app: llama}
  template:
    metadata:
      labels: {app: llama}
    spec:
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: llama-gpu}
      terminationGracePeriodSeconds: 1
      containers:
        # Put vLLM here. This stands in for one that serves no request: it has only the metrics.
        - name: server
          image: busybox:1.37
          command:
            - sh
            - -ec
            - |
              mkdir -p /tmp/www
              for name in request_success_total num_requests_running num_requests_waiting; do
                echo "vllm:$name{model_name=\"meta/llama-3.1-8b\"} 0"
              done > /tmp/www/metrics.txt
              ln -sf metrics.txt /tmp/www/metrics
              exec httpd -f -p 8000 -h /tmp/www
          ports:
            - {name: http, containerPort: 8000}
          resources:
            claims: [{name: gpu}]
