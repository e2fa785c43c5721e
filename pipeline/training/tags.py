"""Finds out from its history what each tag is: a measurement, switch, counter or constant."""

import numpy as np
from numba import njit

from millwatch.pipeline import instruments
from millwatch.pipeline.instruments import CONSTANT, COUNTER, MEASUREMENT, SWITCH, UNUSED

LEAST_VALUES = 8  # a tag with fewer usable values is left out
COUNTER_RISES = 30  # a counter rises at least this often, and falls at most once in so many rises
TRUSTED_FACTOR = 3  # times the history's longest run of equal values
LEAST_TRUSTED_RUN = 8
STILL_SHARE = 0.02  # a tag that stands still for this much of its history is never called stuck


def survey(values: np.ndarray, fresh: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tag's INSTRUMENT, and the smallest change that it can show, in scaled units."""
    found = np.zeros(values.shape[1], instruments.INSTRUMENT)
    steps = np.zeros(values.shape[1])
    for sensor, column in enumerate(np.ascontiguousarray(values.T)):
        found[sensor], steps[sensor] = _survey(column)
    return found, steps / found["scale"]


def scale(found: np.ndarray, values: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """The history as the scorer would read it."""
    readings = np.array([[(np.nan, 0, 0)] * len(found)], instruments.READING)
    slots, values = np.zeros(len(values), np.int64), np.ascontiguousarray(values, np.float64)
    return instruments.read_instruments(found[None], readings, slots, values, fresh)[0]


def _survey(column: np.ndarray) -> tuple[tuple, float]:
    known = _believable(column)
    if len(known) < LEAST_VALUES:
        return (0, 1, 0, 0, 0, np.inf, UNUSED), 0.0
    ordered = np.sort(known)
    least, most = ordered[0], ordered[-1]
    if least == most:
        resolution = _last_digit(least)
        bounds = least - 2 * resolution, least + 2 * resolution
        return (least, resolution, *bounds, resolution, np.inf, CONSTANT), 0.0

    gaps = np.diff(ordered)
    gaps = gaps[gaps > 0]
    bounds = least - (most - least), most + (most - least)
    if len(gaps) == 1 and least in (0, -1) and most == 1:
        return (known.mean(), most - least, *bounds, 0, np.inf, SWITCH), 0.0

    changes = np.diff(known)
    rises = changes[changes >= 0]
    if np.count_nonzero(rises) >= COUNTER_RISES * max(len(changes) - len(rises), 1):
        spread = max(rises.std(), gaps.min() / 4 if rises.std() else rises.mean() / 4)
        bounds = min(bounds[0], 0), 4 * most
        return (rises.mean(), spread, *bounds, 0, np.inf, COUNTER), float(gaps.min())

    longest = np.diff(np.flatnonzero(np.r_[True, changes != 0, True])).max()
    still = longest > max(STILL_SHARE * len(known), LEAST_TRUSTED_RUN)
    trusted = np.inf if still else max(TRUSTED_FACTOR * longest, LEAST_TRUSTED_RUN)
    return (known.mean(), known.std(), *bounds, 0, trusted, MEASUREMENT), float(gaps.min())


def _believable(column: np.ndarray) -> np.ndarray:
    """Without bad values, and without placeholders that lie far from the rest."""
    known = column[np.abs(column) < instruments.HUGE]
    odd = _placeholders(known)
    if not odd.any() or (odd.all() and abs(known[0]) < 888):
        return known
    if odd.all():
        return known[:0]
    least, most = known[~odd].min(), known[~odd].max()
    reach = max(most - least, 2 * _last_digit(least) if most == least else 0)
    return known[~odd | ((known >= least - reach) & (known <= most + reach))]


@njit(cache=True)
def _placeholders(values: np.ndarray) -> np.ndarray:
    odd = np.zeros(len(values), np.bool_)
    for place, value in enumerate(values):
        odd[place] = instruments.is_placeholder(value)
    return odd


def _last_digit(value: float) -> float:
    """The place of a number's last digit: all that a constant says about its resolution."""
    for decimals in range(7):
        if abs(round(value, decimals) - value) <= 1e-7 * abs(value):
            return 10.0**-decimals
    return 1e-6
