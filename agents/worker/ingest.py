"""The ingest agent: decodes the plant's topics and the commands, and re-keys them by asset."""

import time
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby
from operator import attrgetter

import msgspec
import numpy as np
import structlog

from millwatch.agents import metrics
from millwatch.agents.decoding import decoder_for
from millwatch.agents.topic_admin import Cluster
from millwatch.agents.worker import parcels
from millwatch.agents.worker.chunks import Chunk, Place, Record
from millwatch.agents.worker.dispatch import Dispatch
from millwatch.agents.worker.outbox import Outbox
from millwatch.agents.worker.parcels import ITEM_BITS
from millwatch.agents.worker.pulses import Pulses
from millwatch.pipeline.engine.arrivals import Arrivals, Notice
from millwatch.pipeline.engine.lanes import Library
from millwatch.pipeline.formats.base import Alive, Rejected, Retry
from millwatch.pipeline.readings import Readings, Sample, numbered
from millwatch.schemas.commands import Command, Deploy, Receipt
from millwatch.schemas.errors import Refusal
from millwatch.schemas.settings import Settings
from millwatch.schemas.times import DAY, from_micros

log = structlog.get_logger(__name__)

FURTHEST_AHEAD = 366 * DAY  # of our clock; a reading beyond it has a broken timestamp
RETRY_SECONDS = 0.1
RECORDS_AT_ONCE = 4096  # more would fall out of the processor's cache
_STAMP_BITS = 44  # of a time in milliseconds

_read_command = msgspec.json.Decoder(Command).decode


@dataclass
class _Source:
    name: str
    number: int  # among this worker's sources
    sent: int | None = None  # the offset up to which its records have been dealt with
    progress: int = 0
    chunk: Chunk | None = None  # what is left of the newest, while its first record must wait
    retry_at: float = 0.0

    def finish(self, chunk: Chunk) -> None:
        self.sent, self.chunk = chunk.end, None
        if chunk.lag <= 0:
            self.progress = max(self.progress, chunk.answered)


@dataclass
class _Round:
    """What one fetch decodes to."""

    parts: list[Arrivals] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def _arrivals(group: list[tuple[_Source, Chunk]], records: list[Record]) -> np.ndarray:
    """A record arrived at its timestamp, unless that is before our last word or after now."""
    bounds = [(source.progress, chunk.answered // 1000) for source, chunk in group]
    sizes = [len(chunk.records) for _, chunk in group]
    floor, now = np.repeat(bounds, sizes, axis=0).T
    stamps = np.fromiter(map(attrgetter("timestamp"), records), np.int64).clip(0, now)
    apart = np.repeat(np.arange(len(group)) << _STAMP_BITS, sizes)  # each chunk rises by itself
    return np.maximum((np.maximum.accumulate(stamps + apart) - apart) * 1000, floor)


class Ingest:
    def __init__(
        self, settings: Settings, cluster: Cluster, outbox: Outbox, library: Library
    ) -> None:
        self._outbox, self._library = outbox, library
        self._decoders = {
            source.topic: decoder_for(source, settings) for source in settings.sources
        }
        self._streams = {t: parcels.stream_name(t, cluster.topic_ids[t]) for t in cluster.sources}
        self._dispatch = Dispatch(outbox, cluster.partitions)
        self._pulses = Pulses(settings)
        self._counts: dict[str, int] = {}
        self._sources: dict[Place, _Source] = {}
        self._names: list[str] = []  # of the sources

    def assign(self, places: list[Place], counts: dict[str, int]) -> None:
        """Read these partitions from now on. `counts` has each topic's number of partitions."""
        self._counts = {self._streams[topic]: count for topic, count in sorted(counts.items())}
        places = sorted(places)
        self._names = [parcels.source_name(self._streams[topic], p) for topic, p in places]
        self._sources = {place: _Source(self._names[n], n) for n, place in enumerate(places)}

    def close(self) -> None:
        for decoder in self._decoders.values():
            decoder.close()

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
        batch, now = _Round(), time.monotonic()
        ready = [(s, s.chunk) for s in self._sources.values() if s.chunk and now >= s.retry_at]
        filled = [(source, chunk) for source, chunk in ready if chunk.records]
        for source, chunk in ready:
            if not chunk.records:
                source.finish(chunk)
        for topic, group in groupby(filled, lambda pair: pair[1].place[0]):
            self._read(topic, list(group), batch)
        if self._sources:
            progress = [source.progress for source in self._sources.values()]
            self._dispatch.send(self._counts, self._names, progress, batch.parts, batch.notices)

    def _read(self, topic: str, group: list[tuple[_Source, Chunk]], batch: _Round) -> None:
        """Small chunks of one topic are decoded as one, which saves numpy calls."""
        together = len(group) == 1 or sum(len(c.records) for _, c in group) <= RECORDS_AT_ONCE
        if together and topic in self._decoders and self._read_clean(topic, group, batch):
            return
        if len(group) == 1:
            self._read_each(*group[0], batch)
        else:
            for pair in group:
                self._read(topic, [pair], batch)

    def _read_clean(self, topic: str, group: list[tuple[_Source, Chunk]], batch: _Round) -> bool:
        """Does nothing unless every record is one faultless sample."""
        records = list(chain.from_iterable(chunk.records for _, chunk in group))
        readings = self._decoders[topic].decode_clean(list(map(attrgetter("value"), records)))
        answered = min(chunk.answered for _, chunk in group)
        if readings is None or readings.time.max() >= answered + FURTHEST_AHEAD:
            return False
        sizes = [len(chunk.records) for _, chunk in group]
        arrivals = _arrivals(group, records)
        numbers = np.repeat([source.number for source, _ in group], sizes)
        positions = np.fromiter(map(attrgetter("offset"), records), np.int64) << ITEM_BITS
        origins = (self._names, numbers, positions, [topic], np.zeros(len(records), np.int32))
        self._add(Arrivals(0, 0, readings, arrivals, *origins, []), batch)
        for (source, chunk), end in zip(group, accumulate(sizes), strict=True):
            source.progress = int(arrivals[end - 1])
            source.finish(chunk)
        return True

    def _read_each(self, source: _Source, chunk: Chunk, batch: _Round) -> None:
        topic, arrivals = chunk.place[0], _arrivals([(source, chunk)], chunk.records)
        if topic in self._decoders:
            done, samples, items = self._decode_each(source, chunk, arrivals, batch)
            records, within = np.divmod(np.array(items, np.int64), 1 << ITEM_BITS)
            offsets = np.fromiter(map(attrgetter("offset"), chunk.records), np.int64)
            positions = offsets[records] << ITEM_BITS | within
            # Where the format names no gateway, the topic stands for one.
            gateways = numbered([sample.gateway or topic for sample in samples])
            origins = (self._names, np.full(len(samples), source.number), positions, *gateways)
            self._add(Arrivals(0, 0, Readings.of(samples), arrivals[records], *origins, []), batch)
        else:
            for record, arrival in zip(chunk.records, arrivals.tolist(), strict=True):
                self._command(source, chunk.place, record, arrival, batch)
            done = len(chunk.records)
        source.progress = int(arrivals[min(done, len(arrivals) - 1)])
        if done == len(chunk.records):
            source.finish(chunk)
        else:
            chunk.records = chunk.records[done:]
            source.sent, source.retry_at = chunk.records[0].offset, time.monotonic() + RETRY_SECONDS

    def _add(self, part: Arrivals, batch: _Round) -> None:
        batch.parts.append(part)
        batch.notices += self._pulses.heard(part)

    def _decode_each(
        self, source: _Source, chunk: Chunk, arrivals: np.ndarray, batch: _Round
    ) -> tuple[int, list[Sample], list[int]]:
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
                        arrival = int(arrivals[done])
                        batch.notices += self._pulses.alive(source.name, decoded.gateway, arrival)
                    else:
                        self._reject(place, record, item % (1 << ITEM_BITS), decoded)
                    item += 1
                done += 1
        except Retry as retry:
            if source.sent != record.offset or not source.retry_at:  # once for each record
                log.warning("a record must wait", place=place, offset=record.offset, why=str(retry))
        metrics.READINGS.labels("unmapped").inc(decoder.unmapped - unmapped)
        return done, samples, items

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
        batch.notices.append(Notice(0, arrival, source.name, record.offset, command))
