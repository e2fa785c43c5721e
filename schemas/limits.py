"""Limits of size. Each lies well above real use, and input beyond it is refused."""

MAX_RECORD_BYTES = 1_048_576  # Kafka's default limit for one record
MAX_NAME_LENGTH = 256  # of an asset, sensor or gateway
MAX_TAGS = 200  # per asset; keeps an asset's state inside one Kafka record
