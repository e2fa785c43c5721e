"""Settings for the Kafka cluster, shared by both clients and every command."""

from typing import Annotated

from msgspec import Meta, Struct


class KafkaSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    prefix: str = ""  # put before Millwatch's own topics and groups
    partitions: Annotated[int, Meta(ge=1)] | None = None  # default: as they are, or 12 if new
    create_topics: bool = True
