"""The detector: what runs in the worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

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

ALPHA = 0.5  # the first autoencoder's share of the score, as in the paper


@dataclass(frozen=True)
class Recipe:
    """How the two losses are descended. docs/detectors.md has the measurements."""

    authors_loop: bool = False  # leave the first loss's gradient on the second decoder
    most_adversarial: float = 0.3  # a cap on 1 - 1/n; the paper has none, which is 1.0


class Usad(WindowDetector):
    """Can this window be rebuilt from a few numbers, as normal ones can?

    One encoder feeds two decoders. The second is trained to exaggerate the first's mistakes, which
    makes small departures stand out (Audibert et al., KDD 2020). It finds combinations of values
    that the history never had. It knows no phase, and follows drift only through `refit`.
    """

    name = "usad"
    needs_torch = True
    lesson_size = 0
    recipe: ClassVar[Recipe] = Recipe()

    def __init__(self, plan: Plan, weights: Weights) -> None:
        super().__init__(plan, weights)
        self._rebuild = Session(weights.networks["network"])
        self.length = int(weights.options["length"])
        self.stride = stride_for(plan, 4)

    @classmethod
    def train(cls, plan: Plan, fleet: Sequence[Series], start: Weights | None = None) -> Weights:
        from millwatch.pipeline.detectors.usad.network import train

        return train(cls.name, plan, fleet, start, cls.recipe)

    def prepare(self, series: Series) -> Arrays:
        return {"usual": errors.usual(self._errors(errors.held_out(series, self.length))[0])}

    def score(self, state: Arrays, windows: Windows) -> Judgement:
        sensors = errors.excess(self._errors(windows)[0], state["usual"][windows.slot])
        return Judgement(errors.overall(sensors), sensors, np.empty((len(sensors), 0), np.float32))

    def explain(self, state: Arrays, window: Windows) -> str:
        sensor = int(self.score(state, window).sensors[0].argmax())
        miss = self._errors(window)[1][0, :, sensor]
        if abs(miss.mean()) < miss.std():
            what = "moves in a way that no normal window does"
        else:
            what = f"is {'higher' if miss.mean() > 0 else 'lower'} than in any like normal window"
        return (
            f"over the last {self.plan.duration(self.length)}, {self.plan.sensors[sensor]} {what}"
        )

    def _errors(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Each sensor's root mean squared error, and the first autoencoder's signed misses."""
        values = bounded(windows.values)
        first, second = (
            values - rebuilt.reshape(values.shape)
            for rebuilt in self._rebuild(values.reshape(len(values), -1))
        )
        squares = ALPHA * first**2 + (1 - ALPHA) * second**2
        return np.sqrt(squares.mean(1, dtype=np.float64)), first
