"""Averages over a history, as the scoring kernel keeps them, and how much a signal wanders."""

import numpy as np
from numba import njit

BLOCKS, LEAST_BLOCK_ROWS = 40, 10
WANDERS = 8  # independent looks: a history with fewer does not pin a signal's level down
SURE = 4.0  # standard deviations: where the tails of Student's and the normal law are matched
MOST_WIDENING = 5.0


def average(values: np.ndarray, gain: np.floating, fresh: np.ndarray | None = None) -> np.ndarray:
    """An exponential average down the rows, from zero. At `fresh` rows it starts as a mean."""
    flat = np.ascontiguousarray(values, np.float32).reshape(len(values), -1)
    out = np.empty_like(flat)
    _average(flat, float(gain), np.zeros(len(flat), bool) if fresh is None else fresh, out)
    return out.reshape(values.shape)


@njit(cache=True)
def _average(values: np.ndarray, gain: float, fresh: np.ndarray, out: np.ndarray) -> None:
    age = np.inf
    for row in range(len(values)):
        age = 1.0 if fresh[row] else age + 1
        step = np.float32(max(gain, 1 / age))
        for i in range(values.shape[1]):
            before = out[row - 1, i] if row else np.float32(0)
            out[row, i] = before + step * (values[row, i] - before)


def ages(fresh: np.ndarray) -> np.ndarray:
    """How many unbroken rows end at each row."""
    row = np.arange(len(fresh))
    return row - np.maximum.accumulate(np.where(fresh, row, 0)) + 1


def committed(learning: np.ndarray, age: np.ndarray, every: int) -> np.ndarray:
    """The baseline that each row meets, when what is learnt waits `every` rows to be committed."""
    behind = np.minimum((age - 1) % every + every + 1, age - 1)
    return learning[np.arange(len(age)) - behind]


def block_means(values: np.ndarray, blocks: int = BLOCKS) -> np.ndarray:
    blocks = max(min(blocks, len(values) // LEAST_BLOCK_ROWS), 4)
    size = len(values) // blocks
    return values[len(values) - size * blocks :].reshape(blocks, size, *values.shape[1:]).mean(1)


def slowness(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each signal's slow variance, and how many independent looks at it the history holds."""
    means = block_means(values).astype(np.float64)
    means -= means.mean(0)
    slow = np.maximum((means[1:] * means[:-1]).mean(0), 0)
    likeness = np.minimum(slow / np.maximum((means**2).mean(0), 1e-30), 0.99)
    return slow, len(means) * (1 - likeness) / (1 + likeness)


def doubt(values: np.ndarray) -> np.ndarray:
    """The variance to add to a signal's own, because the history shows so little of its swings."""
    slow, looks = slowness(values)
    looks = np.maximum(looks, 1)
    return slow * (np.minimum(looks * np.expm1(SURE**2 / looks) / SURE**2, MOST_WIDENING**2) - 1)
