"""The ingest agent: decodes the plant's topics and the commands, and re-keys them by asset."""

import time
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter

import msgspec
import numpy as np
import structlog

from millwatch.agents import metrics
from millwatch.agents.decoding import decoder_for
from millwatch.agents.topic_admin import Cluster
from millwatch.agents.topics import partition_of
from millwatch.agents.worker import parcels
from millwatch.agents.worker.chunks import Chunk, Place, Record
from millwatch.agents.worker.outbox import Outbox
from millwatch.agents.worker.parcels import ITEM_BITS, Parcel
from millwatch.agents.worker.pulses import Pulses
from millwatch.pipeline.engine.arrivals import Notice
from millwatch.pipeline.engine.lanes import Library
from millwatch.pipeline.formats.base import Alive, Rejected, Retry
from millwatch.pipeline.readings import Sample
from millwatch.schemas.commands import Command, Deploy, Receipt
from millwatch.schemas.errors import Refusal
from millwatch.schemas.settings import Settings
from millwatch.schemas.times import DAY, from_micros

log = structlog.get_logger(__name__)

FURTHEST_AHEAD = 366 * DAY  # of our clock; a reading beyond it has a broken timestamp
RETRY_SECONDS = 0.1
# How often every partition hears of our progress. Other workers' readings wait for it.
TICK_ALONE, TICK_AMONG_OTHERS = 1.0, 0.1
EVERYONE = -1

_read_command = msgspec.json.Decoder(Command).decode


@dataclass
class _Source:
    name: str
    sent: int | None = None  # the offset up to which its records have been dealt with
    progress: int = 0
    chunk: Chunk | None = None  # what is left of the newest, while its first record must wait
    retry_at: float = 0.0


@dataclass
class _Round:
    """What one fetch decodes to. The arrays have an entry for each sample."""

    samples: list[Sample] = field(default_factory=list)
    arrival: list[np.ndarray] = field(default_factory=list)
    source: list[np.ndarray] = field(default_factory=list)
    position: list[np.ndarray] = field(default_factory=list)
    notices: list[tuple[int, Notice]] = field(default_factory=list)  # each with its partition


class Ingest:
    def __init__(
        self, settings: Settings, cluster: Cluster, outbox: Outbox, library: Library
    ) -> None:
        self._cluster, self._outbox, self._library = cluster, outbox, library
        self._decoders = {
            source.topic: decoder_for(source, settings) for source in settings.sources
        }
        self._streams = {t: parcels.stream_name(t, cluster.topic_ids[t]) for t in cluster.sources}
        self._partition_of = lru_cache(100_000)(
            partial(partition_of, partitions=cluster.partitions)
        )
        self._pulses = Pulses(settings)
        self._counts: dict[str, int] = {}
        self._sources: dict[Place, _Source] = {}
        self._owed: set[int] = set()  # partitions that hold readings back for our next word
        self._ticked = 0.0

    def assign(self, places: list[Place], counts: dict[str, int]) -> None:
        """Read these partitions from now on. `counts` has each topic's number of partitions."""
        self._counts = {self._streams[topic]: count for topic, count in sorted(counts.items())}
        self._sources = {
            (topic, partition): _Source(parcels.source_name(self._streams[topic], partition))
            for topic, partition in sorted(places)
        }

    def offsets(self) -> dict[Place, int]:
        """Safe to commit once the outbox is flushed."""
        return {place: s.sent for place, s in self._sources.items() if s.sent is not None}

    def waiting(self) -> set[Place]:
        return {place for place, source in self._sources.items() if source.chunk}

    def take(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            source = self._sources[chunk.place]
            if source.chunk:
                chunk.records = source.chunk.records + chunk.records
            source.chunk = chunk
        batch = _Round()
        for number, source in enumerate(self._sources.values()):
            if source.chunk and time.monotonic() >= source.retry_at:
                self._read(source, source.chunk, number, batch)
        if self._sources:
            self._send(batch)

    def _read(self, source: _Source, chunk: Chunk, number: int, batch: _Round) -> None:
        done = 0
        if chunk.records:
            # A record arrived at its timestamp, unless that is before our last word or after now.
            stamps = np.fromiter(map(attrgetter("timestamp"), chunk.records), np.int64)
            stamps = np.maximum.accumulate(stamps.clip(0, chunk.answered // 1000) * 1000)
            arrivals = np.maximum(stamps, source.progress)
            if chunk.place[0] in self._decoders:
                done = self._decode(source, chunk, arrivals, number, batch)
            else:
                for record, arrival in zip(chunk.records, arrivals.tolist(), strict=True):
                    self._command(source, chunk.place, record, arrival, batch)
                done = len(chunk.records)
            source.progress = int(arrivals[min(done, len(arrivals) - 1)])
        if done < len(chunk.records):
            chunk.records = chunk.records[done:]
            source.sent, source.retry_at = chunk.records[0].offset, time.monotonic() + RETRY_SECONDS
            return
        source.sent, source.chunk = chunk.end, None
        if chunk.lag <= 0:
            source.progress = max(source.progress, chunk.answered)

    def _decode(
        self, source: _Source, chunk: Chunk, arrivals: np.ndarray, number: int, batch: _Round
    ) -> int:
        """Returns how many of the records are dealt with."""
        decoder, place = self._decoders[chunk.place[0]], chunk.place
        decode, unmapped, latest = decoder.decode, decoder.unmapped, chunk.answered + FURTHEST_AHEAD
        samples: list[Sample] = []
        items: list[int] = []  # the record's number in the chunk, then the item's in the record
        done = 0
        try:
            for record in chunk.records:
                item = done << ITEM_BITS
                for decoded in decode(record.key, record.value, record.headers, record.timestamp):
                    if type(decoded) is Sample and decoded.time < latest:
                        samples.append(decoded)
                        items.append(item)
                    elif isinstance(decoded, Alive):
                        pulse = self._pulses.alive(
                            source.name, decoded.gateway, int(arrivals[done])
                        )
                        batch.notices += [(EVERYONE, notice) for notice in pulse]
                    else:
                        self._reject(place, record, item % (1 << ITEM_BITS), decoded)
                    item += 1
                done += 1
        except Retry as retry:
            if source.sent != record.offset or not source.retry_at:  # once for each record
                log.warning("a record must wait", place=place, offset=record.offset, why=str(retry))
        metrics.READINGS.labels("unmapped").inc(decoder.unmapped - unmapped)
        records, within = np.divmod(np.array(items, np.int64), 1 << ITEM_BITS)
        offsets = np.fromiter(map(attrgetter("offset"), chunk.records), np.int64)
        batch.samples += samples
        batch.arrival.append(arrivals[records])
        batch.source.append(np.full(len(samples), number))
        batch.position.append(offsets[records] << ITEM_BITS | within)
        pulses = self._pulses.heard(source.name, place[0], samples, batch.arrival[-1])
        batch.notices += [(EVERYONE, notice) for notice in pulses]
        return done

    def _reject(self, place: Place, record: Record, item: int, bad: Sample | Rejected) -> None:
        if isinstance(bad, Sample):
            when = from_micros(bad.time).isoformat()
            bad = Rejected(f"the time {when} of {bad.asset} is more than a year ahead")
        metrics.READINGS.labels("rejected").inc()
        self._outbox.dead_letter(place, record.offset, item, bad.reason, record.key, record.value)

    def _command(
        self, source: _Source, place: Place, record: Record, arrival: int, batch: _Round
    ) -> None:
        try:
            command = _read_command(record.value or b"")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self._reject(place, record, 0, Rejected(f"not a command: {error}"))
            return
        if isinstance(command, Deploy):
            try:
                self._library(command.model)
            except Refusal as refusal:
                log.error("model refused", model=command.model, why=str(refusal))
                metrics.MODELS_REFUSED.inc()
                self._outbox.receipt(Receipt(command.id, False, str(refusal), command.at, command))
                return
            if record.offset == 0:  # the first model also scores what was published before it
                arrival = source.progress
        partition = EVERYONE if command.asset is None else self._partition_of(command.asset)
        batch.notices.append((partition, Notice(0, arrival, source.name, record.offset, command)))

    def _send(self, batch: _Round) -> None:
        count, sources = self._cluster.partitions, list(self._sources.values())
        due, self._owed = self._owed, set()
        alone = len(sources) == sum(self._counts.values())
        now = time.monotonic()
        tick = now - self._ticked >= (TICK_ALONE if alone else TICK_AMONG_OTHERS)
        if tick or any(partition == EVERYONE for partition, _ in batch.notices):
            due, self._ticked = set(range(count)), now
        if not (due or batch.samples or batch.notices):
            return
        whole, starts, edges = self._sort(batch, sources)
        batch.notices.sort(key=lambda pair: pair[1].arrival)
        least = min(whole.progress)
        for partition in range(count):
            first, end = edges[partition : partition + 2]
            notices = [notice for to, notice in batch.notices if to in (partition, EVERYONE)]
            if partition in due or first < end or notices:
                for packed in parcels.cut(whole, starts, first, end, notices):
                    self._outbox.send(self._outbox.topics.readings, packed, None, partition)
            if notices or (first < end and whole.columns[parcels.ARRIVAL, end - 1] > least):
                self._owed.add(partition)

    def _sort(self, batch: _Round, sources: list[_Source]) -> tuple[Parcel, np.ndarray, list[int]]:
        """All samples by partition and arrival, their values' starts, and partitions' edges."""
        none = [np.zeros(0, np.int64)]
        arrival = np.concatenate(batch.arrival or none)
        assets = map(attrgetter("asset"), batch.samples)
        partition = np.fromiter(map(self._partition_of, assets), np.int64, len(arrival))
        order = np.lexsort((arrival, partition))
        samples = list(map(batch.samples.__getitem__, order.tolist()))
        columns = np.empty((6, len(samples)), np.int64)
        columns[parcels.ARRIVAL] = arrival[order]
        columns[parcels.SOURCE] = np.concatenate(batch.source or none)[order]
        columns[parcels.POSITION] = np.concatenate(batch.position or none)[order]
        columns[parcels.TIME] = [sample.time for sample in samples]
        layouts, columns[parcels.LAYOUT] = _numbered([sample.tags for sample in samples])
        gateways, columns[parcels.GATEWAY] = _numbered([sample.gateway for sample in samples])
        if "" in gateways:  # where the format names no gateway, the topic stands for one
            unnamed = columns[parcels.GATEWAY] == gateways.index("")
            topics, topic = _numbered([topic for topic, _ in self._sources])
            columns[parcels.GATEWAY, unnamed] = (
                len(gateways) + topic[columns[parcels.SOURCE, unnamed]]
            )
            gateways += topics
        starts = np.zeros(len(samples) + 1, np.int64)
        np.cumsum(
            np.array(list(map(len, layouts)), np.int64)[columns[parcels.LAYOUT]], out=starts[1:]
        )
        values = np.array(list(chain.from_iterable([sample.values for sample in samples])), float)
        head = (self._counts, [s.name for s in sources], [s.progress for s in sources])
        whole = Parcel(*head, [s.asset for s in samples], layouts, gateways, columns, values, [])
        edges = partition[order].searchsorted(np.arange(self._cluster.partitions + 1))
        return whole, starts, edges.tolist()


def _numbered(items: list) -> tuple[list, np.ndarray]:
    """The distinct items, and each item's place among them."""
    if items and items.count(items[0]) == len(items):
        return items[:1], np.zeros(len(items), np.int64)
    numbers: dict = {}
    index = np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int64)
    return list(numbers), index
