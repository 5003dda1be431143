{{- if .Values.prometheusRule.enabled }}
{{- $rules := .Files.Get "rules/schedmon.yml" }}
{{- with .Values.prometheusRule.runbookUrl }}
{{- $rules = replace "runbook: docs/runbook.md" (print "runbook_url: " .) $rules }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "schedmon.metadata" (list . .Values.prometheusRule) }}
spec: {{- $rules | trim | nindent 2 }}
{{- end }}
