"""Settings for reading exports."""

from msgspec import Struct


class FileSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    asset: str = "asset"  # names the asset of a file that has no asset column
