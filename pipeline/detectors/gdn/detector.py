"""The detector: what runs in the worker."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from millwatch.pipeline.detectors import errors
from millwatch.pipeline.detectors.sampling import bounded
from millwatch.pipeline.detectors.window import (
    Arrays,
    Judgement,
    Plan,
    Series,
    Weights,
    WindowDetector,
    Windows,
    stride_for,
)
from millwatch.pipeline.networks.session import Session

PAST = 5  # rows that a forecast sees, as in the paper
SMOOTHING = 4  # forecasts averaged in a score, as in the authors' code
LEAST_PULL = 0.1  # a neighbour that moves a forecast by less than this, per spread, is no relation


class Gdn(WindowDetector):
    """Did each sensor do what it and its neighbours in a learned graph said it would?

    The Graph Deviation Network (Deng and Hooi, AAAI 2021) forecasts one row ahead. It finds a
    broken relation between sensors. A forecast leans on the sensor's own past, so a slow drift
    or a settled offset in a smooth sensor mostly escapes it.
    """

    name = "gdn"
    needs_torch = True
    length = PAST + SMOOTHING
    lesson_size = 0

    def __init__(self, plan: Plan, weights: Weights) -> None:
        super().__init__(plan, weights)
        self._forecast = Session(weights.networks["network"])
        self.stride = stride_for(plan, SMOOTHING)

    @classmethod
    def train(cls, plan: Plan, fleet: Sequence[Series], start: Weights | None = None) -> Weights:
        from millwatch.pipeline.detectors.gdn.network import train

        return train(cls.name, plan, fleet, start)

    def prepare(self, series: Series) -> Arrays:
        return {"usual": errors.usual(self._errors(errors.held_out(series, self.length))[:, -1])}

    def score(self, state: Arrays, windows: Windows) -> Judgement:
        steps = errors.excess(self._errors(windows), state["usual"][windows.slot][:, :, None])
        lesson = np.empty((len(steps), 0), np.float32)
        return Judgement(steps.max(2).mean(1), steps.mean(1), lesson)

    def explain(self, state: Arrays, window: Windows) -> str:
        names = self.plan.sensors
        sensor = int(self.score(state, window).sensors[0].argmax())
        # Nudge each sensor in turn, from rest: which one does this forecast follow?
        nudges = np.zeros((len(names), PAST, len(names)), np.float32)
        nudges[np.arange(len(names)), :, np.arange(len(names))] = 1
        pull = np.abs(self._forecast(nudges)[0] - self._forecast(-nudges)[0])[:, sensor] / 2
        pull[sensor] = 0
        if pull.max() < LEAST_PULL:
            return f"{names[sensor]} no longer follows from its own last {self.plan.duration(PAST)}"
        return f"{names[sensor]} no longer follows {names[int(pull.argmax())]}"

    def _errors(self, windows: Windows) -> np.ndarray:
        """(windows, SMOOTHING, sensors): how far each of the newest rows is from its forecast."""
        values = bounded(windows.values)
        pasts = sliding_window_view(values[:, :-1], PAST, axis=1).swapaxes(2, 3)
        forecasts = self._forecast(np.ascontiguousarray(pasts).reshape(-1, *pasts.shape[2:]))[0]
        actual = values[:, PAST:]
        return np.abs(actual - forecasts.reshape(actual.shape), dtype=np.float64)
