"""The whole path of a reading. Kafka and files are two thin drivers around `Engine.feed`."""

from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np

from millwatch.pipeline.engine import grid
from millwatch.pipeline.engine.arrivals import Arrivals, Deafness, Pulse
from millwatch.pipeline.engine.fleet import Fleet, Shard
from millwatch.pipeline.engine.judging import FLEETS_TRIED, judge
from millwatch.pipeline.engine.lanes import Library
from millwatch.pipeline.engine.obeying import obey
from millwatch.pipeline.engine.output import Output, Unused
from millwatch.pipeline.engine.statuses import Statuses
from millwatch.pipeline.engine.watch import Watch
from millwatch.schemas.limits import MAX_TAGS
from millwatch.schemas.settings import Settings

_NO_ROOM = 3  # a sample's fate, beside those of the grid


class Engine:
    """The same inputs give the same scores and alerts, however they are cut into calls."""

    def __init__(
        self,
        settings: Settings,
        library: Library,
        shard_of: Callable[[str], int] = lambda _: 0,
        lateness: int | None = None,
    ) -> None:
        """`library` gives a model by version. `lateness` None promises readings in time order."""
        self.fleet = Fleet(settings, library, shard_of, lateness)
        self.statuses = Statuses(self.fleet)
        self._watch = Watch(self.fleet)

    def feed(self, inputs: Sequence[Arrivals]) -> Output:
        """Take at most one input for each shard. Like assets of all shards are scored together."""
        output = Output()
        self._advance([self._through_interruptions(part, output) for part in inputs], output)
        output.statuses = self.statuses.due(max(part.clock for part in inputs))
        return output

    def finish(self) -> Output:
        """The input has ended: make rows of the readings that still wait."""
        output = Output()
        clocks = np.full(len(self.fleet.aligner.grids), -grid.NEVER)
        self._score(Arrivals.nothing(), np.zeros(0, np.int64), clocks, output)
        output.statuses = [self.statuses.of(slot) for slot in self.fleet.assets]
        return output

    def _advance(self, parts: list[Arrivals], output: Output) -> None:
        fleet = self.fleet
        clocks = np.full(max(fleet.shards) + 2, grid.NEVER)  # the last is for free slots
        for part in parts:
            common = fleet.shards[part.shard]
            clocks[part.shard] = common.clock = part.clock
            for notice in part.notices:
                assert isinstance(notice.body, Pulse)
                output.alerts += self._watch.pulse(part.shard, notice.body, notice.arrival)
        arrivals = Arrivals.joined(parts)
        fleet.units |= arrivals.readings.units
        slots = self._slots(arrivals, output)
        new = fleet.repeats.admit(slots, arrivals.sources, arrivals.source, arrivals.position)
        if not new.all():
            output.repeats += int((~new & (slots >= 0)).sum())
            arrivals, slots = arrivals.take(np.flatnonzero(new), []), slots[new]
        fleet.unsaved[slots] = True
        output.alerts += self._watch.hear(slots, arrivals)
        self._score(arrivals, slots, clocks[fleet.ears.state["shard"]], output)

    def _score(
        self, arrivals: Arrivals, slots: np.ndarray, clocks: np.ndarray, output: Output
    ) -> None:
        rows, fates = self.fleet.aligner.align(slots, arrivals.readings, arrivals.arrival, clocks)
        self._refuse(arrivals, fates, output)
        if len(rows):
            judge(self.fleet, rows, output)

    def _through_interruptions(self, part: Arrivals, output: Output) -> Arrivals:
        """Run up to and through each command and silence deadline, and return what is left."""
        shard = part.shard
        self.fleet.shards.setdefault(shard, Shard())
        while True:
            # Whatever is heard first sets a deadline of its own, which no step may jump over.
            firsts = [*part.arrival[:1].tolist(), *(notice.arrival for notice in part.notices[:1])]
            pause = min(
                [self._watch.deadline(shard), *(t + self._watch.least_limit for t in firsts)]
            )
            commands = (i for i, n in enumerate(part.notices) if not isinstance(n.body, Pulse))
            at = next(commands, None)
            if at is not None and (notice := part.notices[at]).arrival < pause:
                head, part = part.split(notice.index, at, notice.arrival)
                self._advance([head], output)
                assert not isinstance(notice.body, Pulse)
                if isinstance(notice.body, Deafness):
                    self._watch.excuse(shard, notice.body.until)
                else:
                    obey(self.fleet, shard, notice.body, notice.source, notice.position, output)
                del part.notices[0]
            elif pause <= part.clock:
                notices = sum(notice.arrival < pause for notice in part.notices)
                head, part = part.split(int(np.searchsorted(part.arrival, pause)), notices, pause)
                self._advance([head], output)
                output.alerts += self._watch.expire(shard, pause)
            else:
                return part

    def _slots(self, arrivals: Arrivals, output: Output) -> np.ndarray:
        """Each sample's slot. An asset that is new gets one, or -1 if the worker is full."""
        fleet, readings = self.fleet, arrivals.readings
        known = np.fromiter(map(fleet.slots.get, readings.assets, repeat(-1)), np.int64)
        slots = known[readings.asset]
        if (slots >= 0).all():
            return slots
        for i in np.flatnonzero(slots < 0).tolist():
            name = readings.assets[readings.asset[i]]
            if name not in fleet.slots and len(fleet.slots) < fleet.settings.worker.max_assets:
                self._welcome(name, set(readings.layouts[readings.layout[i]]))
            slots[i] = fleet.slots.get(name, -1)
        self._refuse(arrivals, np.where(slots < 0, _NO_ROOM, grid.USED), output)
        return slots

    def _welcome(self, name: str, tags: set[str]) -> None:
        """A newcomer that sends faster than its fleet was fitted is thinned to the fleet's step."""
        fleet = self.fleet
        slot = fleet.add(name)
        for version in fleet.shards[fleet.shard_of(name)].live[-FLEETS_TRIED:]:
            for machine in fleet.library(version).classes:
                if tags <= set(machine.sensors) or tags >= set(machine.sensors):
                    fleet.aligner.grids[slot]["least_step"] = machine.step

    def _refuse(self, arrivals: Arrivals, fates: np.ndarray, output: Output) -> None:
        if not len(index := np.flatnonzero(fates)):
            return
        reasons = {
            grid.LATE: "too late: the asset's row for that time has been made",
            grid.TOO_MANY_TAGS: f"the asset has more than {MAX_TAGS} tags, and its new ones are "
            "left out: check the tag mapping, or ignore some",
            _NO_ROOM: f"this worker has its limit of {self.fleet.settings.worker.max_assets} assets"
            ": check the tag mapping, add workers, or raise worker.max_assets",
        }
        for i, sample in zip(index.tolist(), arrivals.readings.take(index).samples(), strict=True):
            source, position = arrivals.sources[arrivals.source[i]], int(arrivals.position[i])
            late = fates[i] == grid.LATE
            output.unused.append(Unused(sample, source, position, bool(late), reasons[fates[i]]))
