"""Plots on demand: one asset's rows, read from its partition of the traces while on show."""

import threading
import time
from collections import deque
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Message
from msgspec import Struct

from millwatch.agents.clients import follow
from millwatch.agents.console.board import Raised, Watched
from millwatch.agents.console.feed import arrival
from millwatch.agents.topics import Topics
from millwatch.pipeline.report.charts import Chart, Charts
from millwatch.pipeline.trace import TRACE, Trace
from millwatch.schemas.errors import Refusal
from millwatch.schemas.settings import Settings
from millwatch.schemas.times import SECOND, to_micros

SPANS = (300, 3600, 28_800, 86_400, 604_800)  # seconds; the last is all that the topic keeps
CONTEXT_ROWS = 250  # shown on each side of an alert, and the least that a default span holds
MAX_READERS = 16  # each is a thread and a Kafka connection; screens on one plot share a reader
IDLE_SECONDS = 15.0  # a reader ends when no page has asked for so long
ABANDONED_SECONDS = 4.0  # or, if its place is needed, after two missed refreshes
BUCKETS = 2000
CHART_CELLS = 40_000  # 1.3 MB in each refresh, reached only with over 19 sensors
DELAY_SECONDS = 120.0  # rows reach the topic this much before their alert at most, beyond its age
_FOREVER = np.iinfo(np.int64).max


class Trend(Struct):
    chart: Chart | None
    message: str


@dataclass(frozen=True)
class Extent:
    """Which rows to plot. Kafka finds records by when they were written, not by the rows' times."""

    asset: str
    partition: int
    since: float  # written at or after this, in seconds since 1970
    span: float | None = None  # keep only what was written this long before the newest
    first: int = -_FOREVER  # the rows' own times
    last: int = _FOREVER


def default_span(watched: Watched) -> int:
    return next((span for span in SPANS if span >= CONTEXT_ROWS * watched.step), SPANS[-1])


def recent(watched: Watched, span: int) -> Extent:
    """Counted back from the last word of the asset, so that a silent one shows how it ended."""
    return Extent(watched.status.asset, watched.partition, watched.heard - span, span)


def around(watched: Watched, raised: Raised) -> Extent:
    episode = raised.episode
    context = float(f"{CONTEXT_ROWS * watched.step:.1g}")  # rounded, so that refreshes agree on it
    age = (episode.steps[0].timestamp - episode.latest.started_at).total_seconds()
    return Extent(
        watched.status.asset,
        watched.partition,
        raised.heard - age - context - DELAY_SECONDS,
        first=to_micros(episode.latest.started_at) - round(context * SECOND),
        last=to_micros(episode.ended_at) + round(context * SECOND)
        if episode.ended_at
        else _FOREVER,
    )


def compile_plots() -> None:
    """The first plot after an install would otherwise wait seconds for its kernels."""
    row, cell = np.zeros(1), np.zeros((1, 1))
    charts = Charts()
    charts.add(Trace(None, ("",), (), [""], row, row, row, row, cell, cell, cell, cell))
    charts.chart("")


class _Reader(threading.Thread):
    def __init__(self, settings: Settings, extent: Extent) -> None:
        super().__init__(daemon=True)
        self.asked = time.monotonic()
        self.stopping = False
        self.failed = False
        self._settings, self._extent = settings, extent
        self._lock = threading.Lock()
        self._charts = Charts(BUCKETS)
        self._marks: deque[tuple[float, int]] = deque()  # when a row was written, and its time
        self._message = "Reading the rows…"

    def run(self) -> None:
        extent, topics = self._extent, [Topics.of(self._settings).traces]
        since = round(extent.since * SECOND)
        try:
            with closing(follow(self._settings, topics, since, [extent.partition])) as messages:
                for message in messages:
                    if self.stopping or time.monotonic() - self.asked > IDLE_SECONDS:
                        self.stopping = True
                        return
                    if message is None:
                        self._message = ""
                    elif self._take(message):
                        break
            self._message = ""
        except Refusal as refusal:
            self._message, self.failed = f"Cannot plot: {refusal}.", True

    def trend(self) -> Trend:
        self.asked = time.monotonic()
        asset = self._extent.asset
        with self._lock:
            channels = 1 + len(self._charts.sensors(asset))
            chart = self._charts.chart(asset, min(BUCKETS, CHART_CELLS // channels))
        if chart or self._message:
            return Trend(chart, self._message)
        return Trend(None, "Kafka holds no rows of this asset for that time.")

    def _take(self, message: Message) -> bool:
        """True once the rows are past the extent."""
        extent, value, written = self._extent, message.value() or b"", arrival(message)
        if written < extent.since or extent.asset.encode() not in value:
            return False
        try:
            trace = TRACE.unpack(value)
        except Refusal:
            return False  # one unreadable record costs its own rows, not the plot
        mine = np.array([i for i, name in enumerate(trace.asset) if name == extent.asset], np.intp)
        times = trace.time[mine]
        if len(wanted := mine[(times >= extent.first) & (times <= extent.last)]):
            with self._lock:
                self._charts.add(trace.take(wanted))
                self._slide(written, int(times[-1]))
        return bool((times > extent.last).any())

    def _slide(self, written: float, newest: int) -> None:
        if (span := self._extent.span) is None:
            return
        if not self._marks or written - self._marks[-1][0] > span / BUCKETS:
            self._marks.append((written, newest))
        while self._marks[0][0] < written - span:
            self._charts.forget(self._extent.asset, self._marks.popleft()[1])


class Trends:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._readers: dict[tuple[object, ...], _Reader] = {}

    def of(self, extent: Extent) -> Trend:
        """What has been read so far. Ask again for more."""
        key = (
            (extent.asset, extent.span)
            if extent.span
            else (extent.asset, extent.first, extent.last)
        )
        with self._lock:
            self._end(IDLE_SECONDS)
            if key not in self._readers:
                if len(self._readers) >= MAX_READERS:
                    self._end(ABANDONED_SECONDS)
                if len(self._readers) >= MAX_READERS:
                    return Trend(None, f"Waiting: {MAX_READERS} other plots are open.")
                self._readers[key] = _Reader(self._settings, extent)
                self._readers[key].start()
            reader = self._readers[key]
            if reader.failed or reader.stopping:
                del self._readers[key]  # the next request tries again
        return reader.trend()

    def stop(self) -> None:
        with self._lock:
            readers = list(self._readers.values())
            self._end(-1)
        for reader in readers:
            reader.join(ABANDONED_SECONDS)

    def _end(self, idle: float) -> None:
        for key, reader in list(self._readers.items()):
            if time.monotonic() - reader.asked > idle:
                reader.stopping = True
                del self._readers[key]
