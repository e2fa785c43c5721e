"""Millwatch's own message: `{"asset": ..., "timestamp": ..., "values": {...}}`."""

from datetime import datetime
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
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
from millwatch.pipeline.formats.timestamps import TimeReader
from millwatch.pipeline.readings import Readings, Sample, numbered
from millwatch.schemas.limits import MAX_NAME_LENGTH, MAX_RECORD_BYTES, MAX_TAGS
from millwatch.schemas.times import SECOND

_EXACT_SECONDS = 2**32  # up to the year 2106, a float of seconds keeps every microsecond


class _Clean(msgspec.Struct, gc=False):
    """A message with nothing amiss, which msgspec can check as it parses."""

    asset: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    timestamp: Annotated[datetime, Meta(tz=True)]
    # msgspec shares the keys between messages only if they have no constraint.
    values: Annotated[dict[str, float | bool | None], Meta(min_length=1, max_length=MAX_TAGS)]


_parse_clean = msgspec.json.Decoder(_Clean).decode


class NativeDecoder(Decoder):
    def __init__(self, times: TimeReader) -> None:
        self._times = times

    def decode_clean(self, values: list) -> Readings | None:
        # Every reading of a plant passes here, so no Python code runs for any single one.
        try:
            messages = list(map(_parse_clean, values))
        except (ValueError, RecursionError, TypeError):  # the last for a tombstone
            return None
        given = list(map(attrgetter("values"), messages))
        layouts, layout = numbered(list(map(tuple, given)))
        moments = map(attrgetter("timestamp"), messages)
        fraction, seconds = np.modf(np.fromiter(map(datetime.timestamp, moments), float))
        if (
            max(map(len, values)) > MAX_RECORD_BYTES
            or np.abs(seconds).max() >= _EXACT_SECONDS
            or not all(0 < len(tag) <= MAX_NAME_LENGTH for tags in layouts for tag in tags)
        ):
            return None
        return Readings(
            list(map(attrgetter("asset"), messages)),
            layouts,
            np.arange(len(messages), dtype=np.int32),
            layout,
            seconds.astype(np.int64) * SECOND + np.rint(fraction * SECOND).astype(np.int64),
            np.fromiter(chain.from_iterable(map(dict.values, given)), float),
        )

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
