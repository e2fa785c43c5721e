"""Tells every partition, now and then, which gateways have been heard."""

from collections.abc import Iterator

import numpy as np

from millwatch.pipeline.engine.arrivals import Arrivals, Notice, Pulse
from millwatch.pipeline.engine.silence import PULSES_PER_SILENCE, SHARED_BY, least_silence
from millwatch.pipeline.engine.watch import MAX_GATEWAYS
from millwatch.schemas.settings import Settings


class Pulses:
    def __init__(self, settings: Settings) -> None:
        self._interval = least_silence(settings) // PULSES_PER_SILENCE
        self._assets: dict[str, list[str]] = {}  # by gateway: the first few
        self._periods: dict[str, int] = {}  # by gateway: the last period that had a pulse

    def alive(self, source: str, gateway: str, arrival: int) -> Iterator[Notice]:
        return self._pulse(source, gateway, None, arrival)

    def heard(self, heard: Arrivals) -> Iterator[Notice]:
        due = np.array([self._due(name) for name in heard.gateways], np.int64)
        index = np.flatnonzero(heard.arrival >= due[heard.gateway])
        columns = heard.source, heard.gateway, heard.readings.asset, heard.arrival
        for source, gateway, asset, arrival in np.transpose(columns)[index].tolist():
            if arrival >= due[gateway]:
                name = heard.gateways[gateway]
                yield from self._pulse(
                    heard.sources[source], name, heard.readings.assets[asset], arrival
                )
                due[gateway] = self._due(name)

    def _due(self, gateway: str) -> int:
        """Until its first few assets are known, any sample may be news."""
        known = len(self._assets.get(gateway, ())) == SHARED_BY
        return (self._periods[gateway] + 1) * self._interval if known else 0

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
