{{- /* Some clusters, such as GKE's, admit a system priority outside kube-system only with a quota. */ -}}
{{- if hasPrefix "system-" .Values.priorityClassName -}}
apiVersion: v1
kind: ResourceQuota
{{ include "schedmon.metadata" (list . dict) }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
