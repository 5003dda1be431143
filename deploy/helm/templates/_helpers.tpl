{{- define "schedmon.name" -}}
{{- $name := contains "schedmon" .Release.Name | ternary .Release.Name (print .Release.Name "-schedmon") -}}
{{ $name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "schedmon.selector" -}}
app.kubernetes.io/name: schedmon
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and an object's values, which may have `namespace`, `labels` and `annotations`. */}}
{{- define "schedmon.metadata" -}}
{{- $root := first . }}{{ $object := last . -}}
metadata:
  name: {{ include "schedmon.name" $root }}
  namespace: {{ $object.namespace | default $root.Release.Namespace | quote }}
  labels:
    {{- include "schedmon.selector" $root | nindent 4 }}
    app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
    {{- range $key, $value := $object.labels }}
    {{ $key }}: {{ $value | quote }}
    {{- end }}
  {{- with $object.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
