"""Traces as score messages."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from millwatch.pipeline.trace import STATUSES, Trace
from millwatch.schemas.messages import Score

DECIMALS = 6


def timestamps(times: np.ndarray) -> list[str]:
    """RFC 3339 in UTC, with a fraction only where there is one."""
    distinct, index = np.unique(times, return_inverse=True)
    texts = np.datetime_as_string(distinct.astype("datetime64[us]")).tolist()
    texts = [text.removesuffix(".000000") + "Z" for text in texts]
    return list(map(texts.__getitem__, index.tolist()))


def scores(trace: Trace) -> Iterator[Score]:
    """For encoding only: timestamps are already text, and NaN stands for JSON's null."""
    stamps: list[Any] = timestamps(trace.time)
    names = trace.detector_names
    return map(
        Score,
        map("@".join, zip(trace.asset, stamps, strict=True)),
        trace.asset,
        stamps,
        map(STATUSES.__getitem__, trace.status.tolist()),
        trace.score.round(DECIMALS).tolist(),
        trace.alerting.tolist(),
        repeat(trace.model),
        map(dict, map(zip, repeat(names), trace.detectors.round(DECIMALS).tolist())),
    )
