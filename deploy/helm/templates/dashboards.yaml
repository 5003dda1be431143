{{- if .Values.dashboards.enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "schedmon.metadata" (list . .Values.dashboards) }}
data: {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
