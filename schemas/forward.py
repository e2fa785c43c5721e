"""Settings for delivering alerts."""

from msgspec import Struct


class ForwardSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    alertmanagers: list[str] = []
    webhooks: list[str] = []
