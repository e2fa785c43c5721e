apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "millwatch.metadata" (list . "settings") | nindent 2 }}
data:
  millwatch.toml: |
    {{- include "millwatch.settings" . | nindent 4 }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
