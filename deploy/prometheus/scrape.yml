# For a Prometheus without the operator. It needs the right to list and watch pods.
scrape_configs:
  - job_name: schedmon
    # The dashboards' minimum step is the same.
    scrape_interval: 30s
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app.kubernetes.io/name=schedmon}]
    # Add no namespace, pod or container here: those labels belong to the workloads.
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: instance}
