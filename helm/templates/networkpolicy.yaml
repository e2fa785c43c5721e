{{- with .Values.networkPolicy }}
{{- if .enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "millwatch.metadata" (list $ "network") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: millwatch
      app.kubernetes.io/instance: {{ quote $.Release.Name }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - from: {{ .metricsFrom | default (list (dict "namespaceSelector" dict)) | toJson }}
      ports: [{ port: 8080 }]
    - from: {{ .consoleFrom | default (list (dict "podSelector" dict)) | toJson }}
      ports: [{ port: 8600 }]
  {{- with .egress }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
