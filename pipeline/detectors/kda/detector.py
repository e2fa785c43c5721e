"""The detector: what runs in the worker."""

from collections.abc import Sequence

import numpy as np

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

LENGTH = 12


class Kda(WindowDetector):
    """Can a small student still say what its teacher sees in this window?

    A frozen teacher describes each sensor's window. A student with a narrow middle has learned to
    give those descriptions for normal windows only, and the score is the distance between the
    two. It is quick to see a sudden change of regime, and slow to see a drift.
    """

    name = "kda"
    needs_torch = True
    length = LENGTH
    lesson_size = 0

    def __init__(self, plan: Plan, weights: Weights) -> None:
        super().__init__(plan, weights)
        self._gaps = Session(weights.networks["network"])
        self.stride = stride_for(plan, 4)

    @classmethod
    def train(cls, plan: Plan, fleet: Sequence[Series], start: Weights | None = None) -> Weights:
        from millwatch.pipeline.detectors.kda.network import train

        return train(cls.name, plan, fleet, start)

    def prepare(self, series: Series) -> Arrays:
        return {"usual": errors.usual(self._errors(errors.held_out(series, self.length)))}

    def score(self, state: Arrays, windows: Windows) -> Judgement:
        sensors = errors.excess(self._errors(windows), state["usual"][windows.slot])
        return Judgement(errors.overall(sensors), sensors, np.empty((len(sensors), 0), np.float32))

    def explain(self, state: Arrays, window: Windows) -> str:
        sensor = int(self.score(state, window).sensors[0].argmax())
        # Is it the level or the shape? Take the level away, and see how much of the score stays.
        centred = window.values.copy()
        centred[:, :, sensor] -= centred[:, :, sensor].mean(1, keepdims=True)
        both = Windows(window.slot.repeat(2), np.r_[window.values, centred], window.phase.repeat(2))
        before, after = self.score(state, both).sensors[:, sensor]
        what = "level" if after < before / 2 else "shape"
        span = self.plan.duration(self.length)
        return f"the {what} of {self.plan.sensors[sensor]} over the last {span} is unfamiliar"

    def _errors(self, windows: Windows) -> np.ndarray:
        gaps = self._gaps(bounded(windows.values))[0]
        return np.sqrt((gaps * gaps).mean(2, dtype=np.float64))
