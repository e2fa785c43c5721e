"""Settings for the plant's topics."""

from msgspec import Struct


class Source(Struct, forbid_unknown_fields=True, kw_only=True):
    topic: str = "sensors"
    format: str = "native"
