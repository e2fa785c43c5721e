"""Puts one partition's parcels into the order in which their readings reached Kafka.

After an outage the plant's partitions are read at different speeds, perhaps by different workers.
A reading is held until every source has been read up to its arrival. That point, the frontier,
is the engine's clock. All of it follows from the readings topic alone, so a replay repeats it.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from millwatch.agents.worker.parcels import Parcel, source_name
from millwatch.pipeline.engine.arrivals import Arrivals, Deafness, Notice


@dataclass
class _Held:
    arrivals: Arrivals
    resume: int  # a replay from here would hold them again


class Merge:
    def __init__(self, shard: int, offset: int, known_clock: int, longest_step: int) -> None:
        """Starts at `offset`. A longer step of the frontier past `known_clock` is our deafness."""
        self.shard = shard
        self.frontier = 0
        self.held_samples = 0
        self._start = offset
        self._known_clock = known_clock
        self._longest_step = longest_step
        self._streams: dict[str, int] = {}
        self._progress: dict[str, int] = {}
        self._told_at: dict[str, int] = {}  # the offset that last gave each source's progress
        self._held: list[_Held] = []

    def resume(self) -> int:
        """The offset from which a new Merge would reach this one's state."""
        return min([self._oldest_telling(), *(held.resume for held in self._held)])

    def leaders(self) -> list[str]:
        """The sources that have been read beyond the frontier."""
        return [source for source, time in self._progress.items() if time > self.frontier]

    def take(self, offset: int, parcel: Parcel) -> Arrivals:
        """Take the next parcel, and return what it releases."""
        resume = self._oldest_telling()
        if parcel.streams != self._streams:
            self._streams = parcel.streams
            names = [source_name(s, p) for s, count in parcel.streams.items() for p in range(count)]
            self._progress = {name: self._progress.get(name, 0) for name in names}
            self._told_at = {name: self._told_at.get(name, offset) for name in names}
        before = self.frontier
        floors = [max(self._progress.get(source, 0), before) for source in parcel.sources]
        for source, time in zip(parcel.sources, parcel.progress, strict=True):
            if time >= self._progress.get(source, time + 1):
                self._progress[source], self._told_at[source] = time, offset
        self.frontier = max(before, min(self._progress.values()))
        new = _not_before(parcel.arrivals(self.shard), floors)
        self._held.append(_Held(new, resume))
        released = self._release(self._held if self.frontier > before else self._held[-1:])
        self.held_samples += len(new.arrival) - len(released.arrival)
        released.clock = self.frontier
        if self.frontier - max(before, self._known_clock) > self._longest_step:
            released.notices.insert(0, Notice(0, before, "", 0, Deafness(self.frontier)))
        return released

    def _oldest_telling(self) -> int:
        return min(self._told_at.values(), default=self._start)

    def _release(self, candidates: list[_Held]) -> Arrivals:
        parts, kept = [], self._held[: -len(candidates)]
        for held in candidates:
            waiting = held.arrivals
            samples = int(waiting.arrival.searchsorted(self.frontier, side="right"))
            notices = sum(notice.arrival <= self.frontier for notice in waiting.notices)
            if (samples, notices) == (len(waiting.arrival), len(waiting.notices)):
                parts.append(waiting)
                continue
            kept.append(held)
            if samples or notices:
                part, held.arrivals = waiting.split(samples, notices, self.frontier)
                parts.append(part)
        self._held = kept
        if not parts:
            return replace(Arrivals.nothing(), shard=self.shard)
        released = parts[0] if len(parts) == 1 else _sorted(Arrivals.joined(parts))
        for notice in released.notices:
            notice.index = int(released.arrival.searchsorted(notice.arrival))
        return released


def _not_before(arrivals: Arrivals, floors: list[int]) -> Arrivals:
    """Nothing arrives before a time its source has reported: a repeat or slow clock might."""
    raised = False
    for notice in arrivals.notices:
        floor = floors[arrivals.sources.index(notice.source)]
        raised, notice.arrival = raised or notice.arrival < floor, max(notice.arrival, floor)
    if len(arrivals.arrival) and arrivals.arrival[0] < max(floors):
        arrivals.arrival = np.maximum(arrivals.arrival, np.array(floors)[arrivals.source])
        raised = raised or bool((np.diff(arrivals.arrival) < 0).any())
    return _sorted(arrivals) if raised else arrivals


def _sorted(arrivals: Arrivals) -> Arrivals:
    notices = sorted(arrivals.notices, key=lambda notice: notice.arrival)
    return arrivals.take(np.argsort(arrivals.arrival, kind="stable"), notices)
