# For kube-scheduler's --config, with the chart's value controller.config.scheduling.enabled=true.
# The scheduler usually cannot resolve Service names, so fill in these two:
#   CLUSTER_IP  kubectl -n drayard get service drayard-controller -o jsonpath='{.spec.clusterIP}'
#   CA_DATA     kubectl -n drayard get secret drayard-controller-tls -o jsonpath='{.data.ca\.crt}'
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  - urlPrefix: https://CLUSTER_IP
    enableHTTPS: true
    tlsConfig:
      serverName: drayard-controller.drayard.svc
      caData: CA_DATA
    filterVerb: predicate
    prioritizeVerb: prioritize
    weight: 1
    nodeCacheCapable: false
    managedResources:
      # No node has this resource. It only marks the pods that the extender is asked about.
      - {name: topolvm.io/capacity, ignoredByScheduler: true}
