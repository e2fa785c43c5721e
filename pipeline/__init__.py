"""The engine, detectors, training, files and reports. Knows nothing of Kafka."""
