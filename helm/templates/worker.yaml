{{- $worker := list . "worker" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "millwatch.metadata" $worker | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ int .Values.worker.replicas }}
  {{- end }}
  serviceName: {{ include "millwatch.name" . }}-worker
  podManagementPolicy: Parallel # one rebalance, not one for each pod
  selector:
    matchLabels:
      {{- include "millwatch.selector" $worker | nindent 6 }}
  template:
    metadata:
      {{- include "millwatch.podMetadata" $worker | nindent 6 }}
    spec:
      {{- include "millwatch.pod" $worker | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.worker.gracePeriodSeconds }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "millwatch.selector" $worker | nindent 14 }}
      containers:
        - {{ include "millwatch.container" $worker | nindent 10 | trim }}
          args: [worker]
          ports:
            - { name: metrics, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ mul .Values.worker.recoveryMinutes 12 }}
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /livez, port: metrics }
            periodSeconds: 20
            timeoutSeconds: 10
  # Kubernetes lets no upgrade change this template, so it carries no version label.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.worker.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.worker.storage }} }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "millwatch.metadata" $worker | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "millwatch.selector" $worker | nindent 4 }}
  ports:
    - { name: metrics, port: 8080, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "millwatch.metadata" $worker | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # workers that wait for Kafka must not block a drain
  selector:
    matchLabels:
      {{- include "millwatch.selector" $worker | nindent 6 }}
