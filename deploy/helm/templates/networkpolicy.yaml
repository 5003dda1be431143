{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "schedmon.metadata" (list . dict) }}
spec:
  podSelector:
    matchLabels: {{- include "schedmon.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{- toYaml .Values.networkPolicy.from | nindent 8 }}
      ports: [{protocol: TCP, port: {{ .Values.web.port }}}]
{{- end }}
