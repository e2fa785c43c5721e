"""Puts the errors of different sensors on one scale, from windows that training never saw."""

import numpy as np

from millwatch.pipeline.detectors.sampling import windows_of
from millwatch.pipeline.detectors.window import Series, Windows

HELD_OUT_WINDOWS = 512  # enough for a median and a 99th percentile
FLOOR = 0.01  # GDN's: keeps a constant sensor from dividing by zero
NORMAL_TAIL = 1.72  # a normal distribution's 99th percentile, in IQRs above its median


def held_out(series: Series, length: int) -> Windows:
    return windows_of(series, length, HELD_OUT_WINDOWS, "held out")


def usual(errors: np.ndarray) -> np.ndarray:
    """The median and the spread (2, ...) of errors (windows, ...).

    The spread is the IQR, widened where the tail is long. A flag that is mostly still has an IQR
    of zero, and each of its ordinary flips would drown the other sensors.
    """
    low, median, high, tail = np.quantile(errors, [0.25, 0.5, 0.75, 0.99], axis=0)
    spread = np.maximum(high - low, (tail - median) / NORMAL_TAIL) + FLOOR
    return np.stack([median, spread]).astype(np.float32)


def excess(errors: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Errors (windows, ...) in spreads above the median. `norms` has each window's `usual`."""
    return (errors - norms[:, 0]) / norms[:, 1]


def overall(sensors: np.ndarray) -> np.ndarray:
    """One score from (windows, sensors), for a fault in one sensor or a little in all."""
    above = np.maximum(sensors, 0, dtype=np.float64)
    return (above.max(1) + np.sqrt((above * above).mean(1))) / 2
