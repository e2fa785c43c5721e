"""How long the window is, and what the encoder and the prototypes see of it."""

import math
from dataclasses import asdict, dataclass

import numpy as np
from numba import njit

from millwatch.pipeline.detectors.sampling import LIMIT
from millwatch.pipeline.detectors.window import Plan

POINTS = 16  # the encoder's input, to which a window is pooled. Its cost grows with this
FEATURES = 8
LEAST_ROWS = 32
MOST_CELLS = 768  # rows x sensors in a window: 3 KB of every asset's snapshot
RECENT = 8  # rows whose level and swing a prototype remembers; no stride is longer
MAX_PHASES = 24  # the hours of a day, as in the article


@dataclass(frozen=True)
class Layout:
    length: int
    phases: int
    prototypes: int  # per phase

    @classmethod
    def choose(cls, plan: Plan, room: int) -> "Layout":
        """Whole periods, or a whole fraction of one that the state or the history cannot hold."""
        if plan.period is None:
            return cls(LEAST_ROWS, phases=1, prototypes=12)
        room = max(2 * LEAST_ROWS, min(room, MOST_CELLS // len(plan.sensors)))
        if plan.period <= room:
            length = plan.period * math.ceil(LEAST_ROWS / plan.period)
        else:
            length = plan.period / math.ceil(plan.period / room)
        phases = max(2, min(MAX_PHASES, int(plan.period)))
        return cls(max(LEAST_ROWS, round(length)), phases, prototypes=3)

    @classmethod
    def of(cls, options: dict[str, float]) -> "Layout":
        return cls(**{name: int(value) for name, value in options.items()})

    def options(self) -> dict[str, float]:
        return {name: float(value) for name, value in asdict(self).items()}

    def phase_of(self, phase: np.ndarray) -> np.ndarray:
        return (phase * self.phases).astype(np.int64) % self.phases


@njit(cache=True)
def summarise(values: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """Windows (n, length, sensors) as the encoder's input (n, POINTS, sensors) and as traits.

    The traits (n, 2 * sensors) are each sensor's recent level, then the root of its recent swing.
    Without a cycle there is no level to expect, so windows are `centred` and only shape counts.
    """
    count, length, sensors = values.shape
    pooled = np.empty((count, POINTS, sensors), np.float32)
    traits = np.empty((count, 2 * sensors), np.float32)
    edges = np.arange(POINTS + 1) * length // POINTS
    for n in range(count):
        for s in range(sensors):
            mean = 0.0
            if centred:
                for row in range(length):
                    mean += values[n, row, s]
                mean /= length
            for point in range(POINTS):
                first, last = edges[point], edges[point + 1]
                total = 0.0
                for row in range(first, last):
                    total += values[n, row, s]
                pooled[n, point, s] = min(LIMIT, max(-LIMIT, total / (last - first) - mean))
            level = swing = 0.0
            for row in range(length - RECENT, length):
                level += values[n, row, s]
                swing += (np.float64(values[n, row, s]) - values[n, row - 1, s]) ** 2
            traits[n, s] = min(LIMIT, max(-LIMIT, level / RECENT - mean))
            traits[n, sensors + s] = math.sqrt(min(LIMIT, math.sqrt(swing / RECENT)))
    return pooled, traits
