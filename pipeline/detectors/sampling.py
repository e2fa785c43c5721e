"""Draws windows from histories, for training and for an asset's first state."""

from collections.abc import Sequence

import numpy as np

from millwatch.pipeline.detectors.window import Series, Windows
from millwatch.schemas.errors import Refusal

MIN_WINDOWS = 64  # fewer say too little about what is normal


def window_ends(fresh: np.ndarray, length: int) -> np.ndarray:
    """The rows at which a whole window ends."""
    row = np.arange(len(fresh))
    return np.flatnonzero(row - np.maximum.accumulate(np.where(fresh, row, 0)) >= length - 1)


def longest_window(fleet: Sequence[Series]) -> int:
    """The longest window that at least half of the rows can end."""
    ages = []
    for series in fleet:
        row = np.arange(len(series.fresh))
        ages.append(row - np.maximum.accumulate(np.where(series.fresh, row, 0)))
    return int(np.median(np.concatenate(ages))) + 1 if sum(map(len, ages)) else 0


def windows_of(series: Series, length: int, most: int) -> Windows:
    """Up to `most` windows of one asset, spread over its history, oldest first.

    A history with no whole window gives one, padded with its first row, so that an asset that
    only ever ran in short bursts still gets a state.
    """
    ends = window_ends(series.fresh, length)
    if len(ends) == 0:
        ends = np.array([len(series.fresh) - 1])
    if len(ends) > most:  # drawn at random: an even spacing could lock on to a cycle
        ends = np.sort(np.random.default_rng(0).choice(ends, most, replace=False))
    rows = np.maximum(ends[:, None] + np.arange(1 - length, 1), 0)
    return Windows(np.zeros(len(ends), np.int64), series.values[rows], series.phase[ends])


class Sampler:
    """Random windows of a fleet. A window's slot is its asset's place in the fleet."""

    def __init__(self, name: str, fleet: Sequence[Series], length: int, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self._fleet = fleet
        self._length = length
        self._ends = [window_ends(series.fresh, length) for series in fleet]
        self._firsts = np.cumsum([0, *map(len, self._ends)])
        if len(self) < MIN_WINDOWS:
            raise Refusal(
                f"{name} needs at least {MIN_WINDOWS} windows of {length} unbroken rows, and the "
                f"history has {len(self)}: give it a longer history, or choose another detector"
            )

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def draw(self, count: int, span: tuple[float, float] = (0.0, 1.0)) -> Windows:
        """`count` windows from a share of each asset's history: (0.8, 1.0) is the last fifth."""
        picks = self.random.integers(len(self), size=count)
        slot = np.searchsorted(self._firsts, picks, "right") - 1
        place = self.random.uniform(*span, count)
        values = np.empty((count, self._length, self._fleet[0].values.shape[1]), np.float32)
        phase = np.empty(count)
        for asset in np.unique(slot):
            series, ends, mine = self._fleet[asset], self._ends[asset], slot == asset
            end = ends[(place[mine] * len(ends)).astype(np.int64)]
            values[mine] = series.values[end[:, None] + np.arange(1 - self._length, 1)]
            phase[mine] = series.phase[end]
        return Windows(slot, values, phase)

    def steps(self, least: int, most: int, step_cost: float = 1.0) -> int:
        """Gradient steps: `least` for 400 windows, growing with the root of the history.

        `step_cost` is a step's work relative to that for 8 sensors; wide machines get fewer steps.
        """
        wanted = least * (len(self) / 400) ** 0.5
        return int(max(least, min(wanted, most / max(1.0, step_cost))))
