"""Silence alerts: one for an asset that stops, and one for a gateway that takes many with it."""

from collections.abc import Iterator

import numpy as np

from millwatch.pipeline.engine import silence
from millwatch.pipeline.engine.alerts import AlertBook
from millwatch.pipeline.engine.arrivals import Arrivals, Pulse
from millwatch.pipeline.engine.fleet import Fleet
from millwatch.pipeline.engine.grid import NEVER
from millwatch.pipeline.engine.silence import (
    COVERED,
    EXCUSED,
    GATEWAY_PREFIX,
    HEARING,
    SHARED_BY,
    SILENT,
    Gateway,
)
from millwatch.schemas.messages import Alert

MAX_GATEWAYS = 2_000  # per shard; the assets of any further ones alert one by one


class Watch:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.least_limit = silence.least_silence(fleet.settings)

    def deadline(self, shard: int) -> int:
        """When the next asset or gateway of the shard counts as silent, unless it is heard."""
        earliest, _ = self._earliest(shard)
        others = [*self._own_gateways(shard), *self._shelves(shard)]
        return min([earliest, *(when for _, when in others)])

    def expire(self, shard: int, clock: int) -> Iterator[Alert]:
        fleet = self._fleet
        for gateway, deadline in self._own_gateways(shard):
            if deadline <= clock:
                what = f"no data from any of its assets ({', '.join(gateway.assets)}, ...)"
                yield from silence.open_silence(
                    gateway.book, gateway.heard, deadline, what, fleet.zone
                )
        for book, deadline in list(self._shelves(shard)):
            if deadline <= clock:
                yield from book.unshelve("silence", book.shelves["silence"])
                if book.asset in fleet.slots:
                    fleet.touch(fleet.slots[book.asset])
        while (due := self._earliest(shard))[0] <= clock:
            yield from self._fall_silent(shard, *due)

    def hear(self, slots: np.ndarray, arrivals: Arrivals) -> Iterator[Alert]:
        fleet, times = self._fleet, arrivals.readings.time
        for i in fleet.ears.hear(
            slots, arrivals.arrival, times, arrivals.gateways, arrivals.gateway
        ):
            fleet.touch(slots[i])
            yield from fleet.assets[slots[i]].book.resolve("silence", times[i], "data is back")

    def pulse(self, shard: int, pulse: Pulse, arrival: int) -> Iterator[Alert]:
        fleet, gateways = self._fleet, self._fleet.shards[shard].gateways
        if pulse.gateway not in gateways and len(gateways) < MAX_GATEWAYS:
            gateways[pulse.gateway] = Gateway(AlertBook(GATEWAY_PREFIX + pulse.gateway))
        if (gateway := gateways.get(pulse.gateway)) is None or arrival < gateway.heard:
            return
        for asset in pulse.assets:
            if asset not in gateway.assets and len(gateway.assets) < SHARED_BY:
                gateway.assets.append(asset)
                gateway.step = max(gateway.step, self._model_step(shard, asset))
        pause = arrival - gateway.heard if gateway.heard > NEVER else 0
        if pause > silence.BURST:
            gateway.pauses = [*gateway.pauses[-1:], pause]
        gateway.heard = arrival
        yield from gateway.book.resolve("silence", arrival, "data is back")
        if pause < self.least_limit // 2:  # too short for any asset to have been covered
            return
        for slot in fleet.ears.covered_by(pulse.gateway, shard).tolist():
            ear = fleet.ears.state[slot]
            ear["state"], ear["not_before"] = HEARING, arrival + self._limit(slot)
            fleet.touch(slot)

    def excuse(self, shard: int, until: int) -> None:
        common = self._fleet.shards[shard]
        common.listening_since = max(common.listening_since, until)

    def _fall_silent(self, shard: int, deadline: int, slot: int) -> Iterator[Alert]:
        fleet = self._fleet
        ear, limit = fleet.ears.state[slot], self._limit(slot)
        gateway = fleet.shards[shard].gateways.get(fleet.ears.gateway(slot))
        fleet.touch(slot)
        if fleet.duty.in_maintenance(slot, int(ear["time"] + deadline - ear["heard"])):
            ear["not_before"] = deadline + limit
        elif fleet.duty.state[slot]["off"]:
            ear["state"] = EXCUSED
        elif (
            gateway
            and len(gateway.assets) >= SHARED_BY
            and gateway.heard < ear["heard"] + limit // 2
        ):
            ear["state"] = COVERED
        else:
            ear["state"], since = SILENT, int(ear["time"])
            book = fleet.assets[slot].book
            yield from silence.open_silence(book, since, since + limit, "no data", fleet.zone)

    def _earliest(self, shard: int) -> tuple[int, int]:
        fleet = self._fleet
        return fleet.ears.earliest(fleet.aligner.grids, shard, fleet.shards[shard].listening_since)

    def _limit(self, slot: int) -> int:
        step = self._fleet.aligner.grids[slot]["step"]
        return int(silence.silence_limit(self._fleet.ears.state[slot], step))

    def _own_gateways(self, shard: int) -> Iterator[tuple[Gateway, int]]:
        fleet = self._fleet
        for gateway in fleet.shards[shard].gateways.values():
            if len(gateway.assets) >= SHARED_BY and fleet.shard_of(gateway.book.asset) == shard:
                configured = fleet.policies.of(gateway.assets[0]).silence
                yield gateway, gateway.deadline(configured, fleet.shards[shard].listening_since)

    def _shelves(self, shard: int) -> Iterator[tuple[AlertBook, int]]:
        """When shelved silence alerts come back: no row will come to say that it is time."""
        fleet, common = self._fleet, self._fleet.shards[shard]
        books = [(gateway.book, 0) for gateway in common.gateways.values() if gateway.book.shelves]
        for slot in fleet.shelved:
            if (ear := fleet.ears.state[slot])["shard"] == shard:
                books.append((fleet.assets[slot].book, int(ear["heard"] - ear["time"])))
        for book, behind in books:
            if "silence" in book.shelves:
                yield book, max(book.shelves["silence"] + behind, common.clock)

    def _model_step(self, shard: int, asset: str) -> int:
        models = map(self._fleet.library, self._fleet.shards[shard].live[-1:])
        return max((c.step for m in models for c in m.classes if asset in c.profiles), default=0)
