"""Settings for reading exports. Each is needed only where a file leaves the matter open."""

from typing import Literal

from msgspec import Struct


class FileSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    asset: str = "asset"  # names the asset of a file that has no asset column
    time_column: str | None = None
    asset_column: str | None = None
    tag_column: str | None = None  # with value_column: a file with one tag per line
    value_column: str | None = None
    label_column: str | None = None
    ignore_columns: list[str] = []  # globs
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_format: str | None = None  # strftime
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
