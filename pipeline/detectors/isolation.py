"""Self-isolation patterns and the water line: what the two self-isolation detectors share."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numba import njit

from millwatch.pipeline.detectors.sampling import (
    LIMIT,
    require_history,
    room_for_window,
    windows_of,
)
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

POINTS = 10  # n, the article's
# Beside the embedding, because a softmax saturates and forgets any constant offset.
SIZES = NEWEST, FINE, COARSE, LEVEL = range(4)
PATTERN = POINTS + len(SIZES)
PLAIN_SPACING = 4  # rows between the coarse window's points, with no period to go by
STRIDE = 2
OMEGA = 0.1  # the article's: the score is tanh(0.1) on the water line
LINE_SIGMAS = 3.0
MEMORY = 512  # lessons over which the running statistics forget
HISTORY_WINDOWS = 2048
LEAST_SPREAD = 0.5  # of a series with unit spread: a constant sensor's z-score stays finite
LEAST_SIZE = 0.1  # spreads: the usual size of a sensor that never moved
LEAST_LINE = 0.05


def spacing_for(name: str, plan: Plan, fleet: Sequence[Series]) -> int:
    """Rows between the coarse window's points. They span a period where there is room."""
    wanted = PLAIN_SPACING if plan.period is None else int(np.ceil(plan.period / POINTS))
    spacing = max(2, min(wanted, room_for_window(fleet) // POINTS))
    require_history(name, fleet, spacing * POINTS)
    return spacing


@njit(cache=True)
def isolate(
    values: np.ndarray, slot: np.ndarray, moments: np.ndarray, newest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Windows (n, length, sensors) as embeddings (n, POINTS) and sizes (n, 4, sensors).

    The newest rows and the mean-pooled whole are stacked as if they were twice the sensors.
    """
    count, length, sensors = values.shape
    spacing = length // POINTS
    embeddings, sizes = np.zeros((count, POINTS)), np.zeros((count, 4, sensors))
    z = np.empty((2, POINTS))
    for n in range(count):
        for s in range(sensors):
            mean = moments[slot[n], 0, s]
            spread = np.sqrt(max(moments[slot[n], 1, s] - mean * mean, LEAST_SPREAD**2))
            for i in range(POINTS):
                pooled = 0.0
                for row in range(i * spacing, (i + 1) * spacing):
                    pooled += values[n, row, s]
                z[0, i] = min(
                    LIMIT, max(-LIMIT, (values[n, length - POINTS + i, s] - mean) / spread)
                )
                z[1, i] = min(LIMIT, max(-LIMIT, (pooled / spacing - mean) / spread))
            for view in range(2):
                for i in range(POINTS):
                    apart = 0.0
                    for j in range(POINTS):
                        apart += abs(
                            z[view, j] - z[view, i] + 2 * (j - i) / (POINTS * (POINTS - 1))
                        )
                    embeddings[n, i] += apart / (2 * sensors)
                    sizes[n, FINE + view, s] += apart / POINTS**2
            for i in range(POINTS - newest, POINTS):
                sizes[n, NEWEST, s] = max(sizes[n, NEWEST, s], abs(z[0, i] - z[0, i - 1]))
            sizes[n, LEVEL, s] = abs(z[0].mean())
        top, total = embeddings[n].max(), 0.0
        for i in range(POINTS):
            embeddings[n, i] = np.exp((embeddings[n, i] - top) / np.sqrt(POINTS))
            total += embeddings[n, i]
        for i in range(POINTS):
            embeddings[n, i] /= total
    return embeddings, sizes


def survey(series: Series, length: int, most: int, newest: int) -> tuple[Arrays, np.ndarray]:
    """An asset's scaling, and the patterns of up to `most` windows of its history."""
    windows = windows_of(series, length, most)
    values = np.clip(series.values, -LIMIT, LIMIT, dtype=np.float64)
    moments = np.stack([values.mean(0), (values**2).mean(0)]).astype(np.float32)
    sizes = isolate(windows.values, windows.slot, moments[None], newest)[1]
    usual = np.quantile(sizes, 0.99, axis=0) + LEAST_SIZE
    state = {"moments": moments, "sizes": usual.astype(np.float32)}
    return state, patterns_of(stacked(state), windows, newest)[0]


def patterns_of(state: Arrays, windows: Windows, newest: int) -> tuple[np.ndarray, np.ndarray]:
    """Patterns (n, PATTERN), and the sizes (n, 4, sensors) as multiples of the usual."""
    embeddings, sizes = isolate(windows.values, windows.slot, state["moments"], newest)
    sizes /= state["sizes"][windows.slot]
    patterns = np.concatenate([embeddings, 2 * np.log1p(sizes.max(2))], 1)
    return patterns.astype(np.float32), sizes


def stacked(state: Arrays) -> Arrays:
    """One asset's state as slot 0 of a stack, sharing its memory."""
    return {name: array[None] for name, array in state.items()}


@njit(cache=True)
def water_line(mean: float, square: float) -> float:
    return max(mean + LINE_SIGMAS * np.sqrt(max(square - mean * mean, 0.0)), LEAST_LINE)


@njit(cache=True)
def _standardise(raw: np.ndarray, slot: np.ndarray, lines: np.ndarray) -> np.ndarray:
    scores = np.empty(len(raw))
    for n in range(len(raw)):
        scores[n] = np.tanh(OMEGA * raw[n] / water_line(lines[slot[n], 0], lines[slot[n], 1]))
    return scores


@njit(cache=True)
def _follow(lines: np.ndarray, moments: np.ndarray, slot: np.ndarray, lessons: np.ndarray) -> None:
    for n in range(len(slot)):
        line, raw = lines[slot[n]], lessons[n, PATTERN]
        # Capped at the line, so that one wild lesson cannot lift it, while many high ones can.
        level = min(raw, water_line(line[0], line[1]))
        line[0] += (level - line[0]) / MEMORY
        line[1] += (level * level - line[1]) / MEMORY
        for s in range(moments.shape[2]):
            value = min(LIMIT, max(-LIMIT, lessons[n, PATTERN + 1 + s]))
            moments[slot[n], 0, s] += (value - moments[slot[n], 0, s]) / MEMORY
            moments[slot[n], 1, s] += (value * value - moments[slot[n], 1, s]) / MEMORY


class IsolationDetector(WindowDetector):
    """Everything but how a pattern is judged. A lesson is a pattern, its raw score and a row."""

    def __init__(self, plan: Plan, weights: Weights) -> None:
        super().__init__(plan, weights)
        self.length = POINTS * int(weights.options["spacing"])
        self.stride = stride_for(plan, STRIDE)
        self.lesson_size = PATTERN + 1 + len(plan.sensors)

    @abstractmethod
    def settle(self, state: Arrays, patterns: np.ndarray) -> np.ndarray:
        """Add to one asset's state what `distance` needs. Returns raw scores of unseen patterns."""

    @abstractmethod
    def distance(self, state: Arrays, slot: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """The raw scores."""

    def prepare(self, series: Series) -> Arrays:
        state, patterns = survey(series, self.length, HISTORY_WINDOWS, self.stride)
        raw = self.settle(state, patterns)
        return state | {"line": np.array([raw.mean(), (raw**2).mean()], np.float32)}

    def score(self, state: Arrays, windows: Windows) -> Judgement:
        patterns, sizes = patterns_of(state, windows, self.stride)
        raw = self.distance(state, windows.slot, patterns)
        lesson = np.concatenate(
            [patterns, raw[:, None], windows.values[:, -1]], 1, dtype=np.float32
        )
        return Judgement(_standardise(raw, windows.slot, state["line"]), sizes.max(1), lesson)

    def learn(self, state: Arrays, slot: np.ndarray, lesson: np.ndarray) -> None:
        _follow(state["line"], state["moments"], slot, lesson)

    def explain(self, state: Arrays, window: Windows) -> str:
        sizes = patterns_of(state, window, self.stride)[1][0]
        kind, sensor = np.unravel_index(sizes.argmax(), sizes.shape)
        name = self.plan.sensors[sensor]
        short, long = self.plan.duration(POINTS), self.plan.duration(self.length)
        if sizes.max() < 1:
            return f"the last {long} follow no known pattern, though no sensor swings unusually far"
        return (
            f"{name} jumped from one row to the next, as in no known pattern",
            f"{name} follows no known pattern on the short time scale ({short})",
            f"{name} follows no known pattern on the long time scale ({long})",
            f"{name} has been at an unknown level for the last {short}",
        )[kind]
