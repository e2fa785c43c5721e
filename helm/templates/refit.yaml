{{- if .Values.refit.enabled }}
{{- $refit := list . "refit" -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "millwatch.metadata" $refit | nindent 2 }}
spec:
  schedule: {{ quote .Values.refit.schedule }}
  timeZone: {{ .Values.settings.timezone | default "UTC" | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        metadata:
          {{- include "millwatch.podMetadata" $refit | nindent 10 }}
        spec:
          {{- include "millwatch.pod" $refit | nindent 10 }}
          restartPolicy: Never
          containers:
            - {{ include "millwatch.container" $refit | nindent 14 | trim }}
              args: {{ prepend .Values.refit.args "refit" | toJson }}
{{- end }}
