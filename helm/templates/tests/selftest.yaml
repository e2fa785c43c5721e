{{- if .Values.test.enabled }}
{{- $test := list . "test" -}}
{{- $metadata := include "millwatch.podMetadata" $test | fromYaml -}}
{{- $_ := set $metadata "name" (printf "%s-test" (include "millwatch.name" .)) -}}
{{- $_ := set $metadata.annotations "helm.sh/hook" "test" -}}
{{- $_ := set $metadata.annotations "helm.sh/hook-delete-policy" "before-hook-creation" -}}
apiVersion: v1
kind: Pod
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- include "millwatch.pod" $test | nindent 2 }}
  restartPolicy: Never
  containers:
    - {{ include "millwatch.container" $test | nindent 6 | trim }}
      args: [selftest, --topic, "{{ .Values.kafka.prefix }}millwatch.selftest"]
{{- end }}
