{{- $strimzi := .Values.strimzi }}
{{- $prefix := .Values.kafka.prefix }}
{{- $version := "kafka.strimzi.io/v1" }}
{{- if and (.Capabilities.APIVersions.Has "kafka.strimzi.io/v1beta2") (not (.Capabilities.APIVersions.Has $version)) }}
  {{- $version = "kafka.strimzi.io/v1beta2" }}
{{- end }}

{{- if $strimzi.topics }}
{{- $topics := .Files.Get "topics.yaml" | fromYaml }}
{{- if .Values.test.enabled }}
  {{- $_ := set $topics "millwatch.selftest" (dict "keyed" false "config" dict) }}
{{- end }}
{{- range $name, $topic := $topics }}
---
apiVersion: {{ $version }}
kind: KafkaTopic
metadata:
  {{- include "millwatch.metadata" (list $ $name) | nindent 2 }}
    strimzi.io/cluster: {{ required "strimzi.cluster must name the Kafka resource" $strimzi.cluster | quote }}
  annotations:
    helm.sh/resource-policy: keep # deleting the resource would delete the topic and its data
spec:
  topicName: "{{ $prefix }}{{ $name }}"
  partitions: {{ ternary (include "millwatch.partitions" $) 1 $topic.keyed }}
  replicas: {{ int $strimzi.replicas }}
  config: {{ toJson $topic.config }}
{{- end }}
{{- end }}

{{- if ne $strimzi.user "none" }}
{{- $create := ternary ", Create" "" (include "millwatch.kafka" . | fromYaml).createTopics }}
---
apiVersion: {{ $version }}
kind: KafkaUser
metadata:
  {{- include "millwatch.metadata" (list . "user") | nindent 2 }}
    strimzi.io/cluster: {{ required "strimzi.cluster must name the Kafka resource" $strimzi.cluster | quote }}
spec:
  authentication: { type: {{ $strimzi.user }} }
  authorization:
    type: simple
    acls: # those of a worker and of the operator together
      {{- range list "anomaly." "millwatch." }}
      - resource: { type: topic, name: "{{ $prefix }}{{ . }}", patternType: prefix }
        operations: [Read, Write, DescribeConfigs{{ $create }}]
      {{- end }}
      {{- range .Values.settings.sources | default (list dict) }}
      - resource: { type: topic, name: {{ .topic | default "sensors" | quote }}, patternType: literal }
        operations: [Read{{ $create }}]
      {{- end }}
      - resource: { type: group, name: "{{ $prefix }}millwatch", patternType: prefix }
        operations: [Read]
{{- end }}
