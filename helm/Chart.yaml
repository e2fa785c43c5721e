apiVersion: v2
name: millwatch
description: Watches a plant's sensors on Kafka and says which machine is going wrong
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
