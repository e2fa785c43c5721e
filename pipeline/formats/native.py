"""Millwatch's own message: `{"asset": ..., "timestamp": ..., "values": {...}}`."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from millwatch.pipeline.formats.base import Decoded, Decoder, Headers, Rejected, Unreadable
from millwatch.pipeline.formats.scalars import (
    one_or_many,
    quote,
    read_json,
    read_name,
    read_object,
    read_value,
)
from millwatch.pipeline.formats.timestamps import EARLIEST, LATEST, TimeReader
from millwatch.pipeline.readings import Sample
from millwatch.schemas.limits import MAX_NAME_LENGTH, MAX_RECORD_BYTES, MAX_TAGS

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


class _Clean(msgspec.Struct, gc=False):
    """A message with nothing amiss, which msgspec can check as it parses."""

    asset: _Name
    timestamp: Annotated[datetime, Meta(tz=True)]
    values: Annotated[dict[_Name, float | bool | None], Meta(min_length=1, max_length=MAX_TAGS)]


_parse_clean = msgspec.json.Decoder(_Clean).decode
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class NativeDecoder(Decoder):
    def __init__(self, times: TimeReader) -> None:
        self._times = times

    def decode(
        self, key: bytes | None, value: bytes | None, headers: Headers, timestamp_ms: int
    ) -> Sequence[Decoded]:
        # Every reading of a plant passes here, so a clean one calls no Python function.
        if value is not None and len(value) <= MAX_RECORD_BYTES:
            try:
                clean = _parse_clean(value)
            except (ValueError, RecursionError):
                pass
            else:
                time = (clean.timestamp - _EPOCH) // _MICROSECOND
                if EARLIEST <= time <= LATEST:
                    values = clean.values
                    return (Sample(clean.asset, time, tuple(values), values.values()),)
        return super().decode(key, value, headers, timestamp_ms)

    def _read(
        self, key: bytes | None, value: bytes, headers: Headers, timestamp_ms: int
    ) -> list[Decoded]:
        decoded: list[Decoded] = []
        for message in one_or_many(read_json(value)):
            try:
                decoded += self._message(read_object(message, "the message"), timestamp_ms)
            except Unreadable as error:
                decoded.append(Rejected(str(error)))
        return decoded

    def _message(self, message: dict[str, Any], timestamp_ms: int) -> list[Decoded]:
        if "asset" not in message and "timestamp" not in message:
            raise Unreadable(
                "not a native message, which has asset, timestamp and values: "
                "`millwatch inspect` prints the settings for another format"
            )
        asset = read_name(message.get("asset"), '"asset"')
        given = read_object(message.get("values"), '"values"')
        time = self._times.read(message.get("timestamp"), timestamp_ms)
        if len(given) > MAX_TAGS:
            raise Unreadable(f"{quote(asset)} has {len(given):,} tags, over {MAX_TAGS}")
        values: dict[str, float | None] = {}
        rejected: list[Decoded] = []
        for tag, thing in given.items():
            try:
                values[read_name(tag, "the tag")] = None
                values[tag] = read_value(thing)
            except Unreadable as error:
                rejected.append(Rejected(f"{quote(tag)} of {quote(asset)}: {error}"))
        if not values:
            return rejected
        return [Sample(asset, time, tuple(values), list(values.values())), *rejected]
