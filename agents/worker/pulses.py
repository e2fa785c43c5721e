"""Tells every partition, now and then, which gateways have been heard."""

from collections.abc import Iterator

from millwatch.pipeline.engine.arrivals import Arrivals, Notice, Pulse
from millwatch.pipeline.engine.silence import PULSES_PER_SILENCE, SHARED_BY, least_silence
from millwatch.pipeline.engine.watch import MAX_GATEWAYS
from millwatch.schemas.settings import Settings


class Pulses:
    def __init__(self, settings: Settings) -> None:
        self._interval = least_silence(settings) // PULSES_PER_SILENCE
        self._assets: dict[str, list[str]] = {}  # by gateway: the first few
        self._periods: dict[str, int] = {}  # by gateway: the last period that had a pulse
        self._due: dict[str, int] = {}  # by gateway, once its first few are known: the next period

    def alive(self, source: str, gateway: str, arrival: int) -> Iterator[Notice]:
        return self._pulse(source, gateway, None, arrival)

    def heard(self, source: str, heard: Arrivals) -> Iterator[Notice]:
        if not len(heard.arrival):
            return
        if all(heard.arrival[-1] < self._due.get(name, 0) for name in heard.gateways):
            return
        columns = heard.gateway.tolist(), heard.readings.asset.tolist(), heard.arrival.tolist()
        for gateway, asset, arrival in zip(*columns, strict=True):
            name = heard.gateways[gateway]
            if arrival >= self._due.get(name, 0):
                yield from self._pulse(source, name, heard.readings.assets[asset], arrival)

    def _pulse(
        self, source: str, gateway: str, asset: str | None, arrival: int
    ) -> Iterator[Notice]:
        if gateway not in self._assets and len(self._assets) >= MAX_GATEWAYS:
            return
        assets, period = self._assets.setdefault(gateway, []), arrival // self._interval
        if new := asset is not None and asset not in assets and len(assets) < SHARED_BY:
            assets.append(asset or "")
        if new or period > self._periods.get(gateway, -1):
            self._periods[gateway] = max(period, self._periods.get(gateway, -1))
            yield Notice(0, arrival, source, 0, Pulse(gateway, list(assets)))
        if len(assets) == SHARED_BY:
            self._due[gateway] = (self._periods[gateway] + 1) * self._interval
