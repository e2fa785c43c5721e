"""Tells every partition, now and then, which gateways have been heard."""

from collections.abc import Iterator

import numpy as np

from millwatch.pipeline.engine.arrivals import Notice, Pulse
from millwatch.pipeline.engine.silence import PULSES_PER_SILENCE, SHARED_BY, least_silence
from millwatch.pipeline.engine.watch import MAX_GATEWAYS
from millwatch.pipeline.readings import Sample
from millwatch.schemas.settings import Settings


class Pulses:
    def __init__(self, settings: Settings) -> None:
        self._interval = least_silence(settings) // PULSES_PER_SILENCE
        self._assets: dict[str, list[str]] = {}  # by gateway: the first few
        self._periods: dict[str, int] = {}  # by gateway: the last period that had a pulse

    def alive(self, source: str, gateway: str, arrival: int) -> Iterator[Notice]:
        return self._pulse(source, gateway, None, arrival)

    def heard(
        self, source: str, topic: str, samples: list[Sample], arrivals: np.ndarray
    ) -> Iterator[Notice]:
        if not samples:
            return
        period = int(arrivals[-1]) // self._interval
        gateways = {sample.gateway or topic for sample in samples}
        settled = all(len(self._assets.get(gateway, ())) == SHARED_BY for gateway in gateways)
        if settled and all(self._periods[gateway] >= period for gateway in gateways):
            return
        for sample, arrival in zip(samples, arrivals.tolist(), strict=True):
            yield from self._pulse(source, sample.gateway or topic, sample.asset, arrival)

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
