"""The engine, detectors, training, files and reports. Knows nothing of Kafka."""

from millwatch.pipeline.kernel_cache import keep_kernels_apart

keep_kernels_apart()
