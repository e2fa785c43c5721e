{{- if .Values.keda.enabled }}
{{- $worker := list . "worker" -}}
{{- $name := printf "%s-worker" (include "millwatch.name" .) -}}
{{- $kafka := include "millwatch.kafka" . | fromYaml -}}
{{- $secured := or $kafka.tls.enabled $kafka.sasl.secret -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "millwatch.metadata" $worker | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: {{ $name }} }
  minReplicaCount: {{ int .Values.keda.minReplicas }} # never 0: silence needs a worker to notice it
  maxReplicaCount: {{ .Values.keda.maxReplicas | default (include "millwatch.partitions" .) | int }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Every change is a rebalance, which itself adds lag for a moment.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
            - { type: Percent, value: 100, periodSeconds: 300 }
        scaleDown:
          stabilizationWindowSeconds: 1800
          policies:
            - { type: Pods, value: 1, periodSeconds: 900 }
  triggers:
    - type: kafka
      metadata: # with no topic, the lag of all that the group reads
        bootstrapServers: {{ quote $kafka.bootstrapServers }}
        consumerGroup: "{{ $kafka.prefix }}millwatch"
        lagThreshold: {{ int .Values.keda.lagThreshold | quote }}
        offsetResetPolicy: earliest
      {{- if $secured }}
      authenticationRef: { name: {{ $name }} }
      {{- end }}
{{- if $secured }}
{{- $plain := dict "tls" (ternary "enable" "disable" $kafka.tls.enabled) }}
{{- if $kafka.sasl.secret }}
  {{- $mechanisms := dict "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" }}
  {{- $_ := set $plain "sasl" (get $mechanisms $kafka.sasl.mechanism) }}
  {{- $_ := set $plain "username" $kafka.sasl.username }}
{{- end }}
---
# Nothing here is secret, but a Secret is where KEDA looks for it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "millwatch.metadata" (list . "keda") | nindent 2 }}
data:
  {{- range $key, $value := $plain }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "millwatch.metadata" $worker | nindent 2 }}
spec:
  secretTargetRef:
    {{- range $key, $_ := $plain }}
    - { parameter: {{ $key }}, name: {{ include "millwatch.name" $ }}-keda, key: {{ $key }} }
    {{- end }}
    {{- with $kafka.sasl.secret }}
    - { parameter: password, name: {{ quote . }}, key: {{ quote $kafka.sasl.passwordKey }} }
    {{- end }}
    {{- with $kafka.tls.caSecret }}
    - { parameter: ca, name: {{ quote . }}, key: {{ quote $kafka.tls.caKey }} }
    {{- end }}
    {{- with $kafka.tls.clientSecret }}
    - { parameter: cert, name: {{ quote . }}, key: {{ quote $kafka.tls.clientCertKey }} }
    - { parameter: key, name: {{ quote . }}, key: {{ quote $kafka.tls.clientKeyKey }} }
    {{- end }}
{{- end }}
{{- end }}
