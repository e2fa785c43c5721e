# Values that turn on every optional part of the chart.
kafka: { bootstrapServers: "plant-kafka-bootstrap:9093", prefix: north., partitions: 6 }
settings:
  timezone: Europe/Berlin
  sources:
    - { topic: gateway, format: kepware, tag_table: /etc/millwatch/tags.csv }
  assets:
    - { match: "P*", ranges: { flow: [0, 250.5] }, units: { temperature: °C } }
  worker: { max_assets: 2000000 }
  forward: { alertmanagers: ["http://alertmanager:9093"] }
files:
  tags.csv: "tag,asset,sensor\nFT-101 {{ .Values }},P101,flow\n"
image: { pullSecrets: [registry] }
envSecrets: [webhooks]
podAnnotations: { owner: plant }
podLabels: { site: north }
console: { enabled: true, passwordSecret: console }
forwarder: { enabled: true }
refit: { enabled: true }
keda: { enabled: true }
strimzi: { cluster: plant, topics: true, user: scram-sha-512 }
networkPolicy:
  enabled: true
  egress: [{ ports: [{ port: 9093 }] }]
monitoring: { podMonitor: true, rules: true, dashboard: true, labels: { release: prometheus } }
