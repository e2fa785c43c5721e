{{/* A CronJob's name may have 52 characters, and the longest suffix has 10. */}}
{{- define "millwatch.name" -}}
{{- ternary .Release.Name (printf "%s-millwatch" .Release.Name) (contains "millwatch" .Release.Name) | trunc 42 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "millwatch.selector" -}}
app.kubernetes.io/name: millwatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "millwatch.labels" -}}
{{ include "millwatch.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "millwatch.metadata" -}}
name: {{ include "millwatch.name" (first .) }}-{{ last . }}
labels:
  {{- include "millwatch.labels" . | nindent 2 }}
{{- end }}

{{- define "millwatch.partitions" -}}
{{ .Values.kafka.partitions | default 12 | int }}
{{- end }}
