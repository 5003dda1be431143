{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "schedmon.metadata" (list . .Values.podMonitor) }}
spec:
  selector:
    matchLabels: {{- include "schedmon.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      scheme: {{ .Values.web.tls | ternary "https" "http" }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: schedmon}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        # Unlike the pod's address, this outlives a restart, and so do the series.
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        # The operator adds these for schedmon's own pod. They would displace the workloads' labels,
        # and with honorLabels they would still land on the host's processes.
        - {action: labeldrop, regex: namespace|pod|container|endpoint}
        {{- with .Values.podMonitor.endpoint.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with omit .Values.podMonitor.endpoint "relabelings" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
