"""Every asset's state, stacked by slot, and how it is saved and restored."""

from collections.abc import Callable
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from millwatch.pipeline.engine.alerts import AlertBook
from millwatch.pipeline.engine.aligner import Aligner, SavedGrid
from millwatch.pipeline.engine.duty import Duty, SavedDuty
from millwatch.pipeline.engine.lanes import Basis, Lanes, Library, SavedSeat
from millwatch.pipeline.engine.learning import Apprentice
from millwatch.pipeline.engine.policy import Policies
from millwatch.pipeline.engine.repeats import Repeats
from millwatch.pipeline.engine.silence import Ears, Gateway, SavedEar
from millwatch.pipeline.engine.slots import grown
from millwatch.pipeline.engine.tally import TALLY
from millwatch.schemas.messages import Alert
from millwatch.schemas.settings import Settings


class Baseline(Struct):
    """What a re-baseline put aside, so that it can be undone."""

    seat: SavedSeat
    alerts: list[Alert]


class Asset(Struct):
    """The part of an asset's state that changes seldom."""

    name: str
    book: AlertBook
    apprentice: Apprentice | None = None
    earlier: list[Basis] = []  # what rollbacks go back to, newest last
    old_baseline: Baseline | None = None
    tuning: list[tuple[str | None, float | None, float | None]] = []


class SavedAsset(Struct):
    asset: Asset
    grid: SavedGrid
    duty: SavedDuty
    ear: SavedEar
    tally: bytes
    reached: dict[str, int]
    live: SavedSeat | None
    shadow: SavedSeat | None


class Shard(Struct):
    """What the assets of one shard have in common."""

    clock: int = 0
    listening_since: int = 0  # silence is counted from here at the earliest
    live: list[str] = []  # models deployed to the whole fleet, newest last
    shadow: str | None = None
    reached: dict[str, int] = {}  # the next new position of each source of commands
    switches: list[tuple[str, str]] = []  # recent fleet commands: id, and the model they moved
    gateways: dict[str, Gateway] = {}


class Fleet:
    def __init__(
        self,
        settings: Settings,
        library: Library,
        shard_of: Callable[[str], int],
        lateness: int | None,
    ) -> None:
        self.settings = settings
        self.zone = ZoneInfo(settings.timezone)
        self.library = library
        self.shard_of = shard_of
        self.shards: dict[int, Shard] = {}
        self.slots: dict[str, int] = {}
        self.assets: dict[int, Asset] = {}
        self.names = np.zeros(0, object)
        self.policies = Policies(settings.assets)
        self.aligner = Aligner(lateness)
        self.duty = Duty(self.policies, self.aligner)
        self.ears = Ears()
        self.repeats = Repeats()
        self.live = Lanes(settings, library, self.aligner)
        self.shadow = Lanes(settings, library, self.aligner)
        self.tallies = np.zeros(0, TALLY)
        self.unsaved = np.zeros(0, bool)
        self.unreported = np.zeros(0, bool)  # its status has changed since it was last sent
        self.shelved: set[int] = set()
        self.units: dict[str, str] = {}  # those that came with the readings
        self._free: list[int] = []

    def add(self, name: str, saved: SavedAsset | None = None) -> int:
        slot = self._free.pop() if self._free else len(self.slots)
        shard = self.shard_of(name)
        self.names, self.tallies = grown(self.names, slot), grown(self.tallies, slot)
        self.unsaved, self.unreported = grown(self.unsaved, slot), grown(self.unreported, slot)
        self.slots[name], self.names[slot] = slot, name
        self.assets[slot] = saved.asset if saved else Asset(name, AlertBook(name), Apprentice())
        self.aligner.add(slot, saved.grid if saved else None)
        self.duty.add(slot, name, saved.duty if saved else SavedDuty())
        self.ears.add(
            slot, shard, self.policies.of(name).silence, saved.ear if saved else SavedEar()
        )
        self.repeats.add(slot, saved.reached if saved else self.shards[shard].reached)
        self.tallies[slot] = np.frombuffer(saved.tally, TALLY)[0] if saved else np.zeros((), TALLY)
        for lanes, seat in (
            (self.live, saved and saved.live),
            (self.shadow, saved and saved.shadow),
        ):
            lanes.make_room(slot)
            if seat:
                lanes.take_seat(slot, seat.basis, saved=seat.scorer)
        if self.assets[slot].book.shelves:
            self.shelved.add(slot)
        self.unsaved[slot] = self.unreported[slot] = saved is None
        return slot

    def remove(self, slot: int) -> None:
        self.live.leave(slot)
        self.shadow.leave(slot)
        self.aligner.remove(slot)
        self.ears.remove(slot)
        self.shelved.discard(slot)
        self.unsaved[slot] = self.unreported[slot] = False
        del self.slots[self.assets.pop(slot).name]
        self._free.append(slot)

    def save(self, slot: int) -> SavedAsset:
        """Shares objects with the running state: pack it before the engine goes on."""
        return SavedAsset(
            self.assets[slot],
            self.aligner.save(slot),
            self.duty.save(slot),
            self.ears.save(slot),
            self.tallies[slot].tobytes(),
            self.repeats.save(slot),
            self.live.save(slot),
            self.shadow.save(slot),
        )

    def members(self, shard: int) -> list[int]:
        return np.flatnonzero(self.ears.state["shard"] == shard).tolist()

    def touch(self, slot: int) -> None:
        self.unsaved[slot] = self.unreported[slot] = True

    def seat(self, slot: int, basis: Basis, adapted: bytes | None = None) -> None:
        """Score the asset against `basis` from now on. Its open alerts and tuning carry over."""
        self.live.take_seat(slot, basis, self.live.handover(slot), adapted)
        self.assets[slot].apprentice = None
        self.retune(slot)
        self.touch(slot)

    def retune(self, slot: int) -> None:
        for lanes in (self.live, self.shadow):
            if (lane := lanes.of(slot)) is None:
                continue
            for sensor, sensitivity, min_change in self.assets[slot].tuning:
                if sensor is None or sensor in lane.machine.sensors:
                    lane.scorer.tune(int(lanes.seat[slot]), sensor, sensitivity, min_change)

    def units_of(self, slot: int) -> dict[str, str]:
        lane = self.live.of(slot)
        configured = self.policies.of(self.assets[slot].name).units
        return self.units | (lane.machine.units if lane else {}) | configured
