"""Finds out from its history what each tag is: a measurement, switch, counter or constant."""

import numpy as np
from numba import njit

from millwatch.pipeline import instruments
from millwatch.pipeline.instruments import CONSTANT, COUNTER, MEASUREMENT, SWITCH, UNUSED

LEAST_VALUES = 8  # a tag with fewer usable values is left out
COUNTER_RISES = 30  # a counter rises at least this often, and falls at most once in so many rises
FEW_RISES = 3  # are enough for large whole numbers that never fall
IDLE_COUNT = 10_000  # a constant whole number this large, and not round, is a counter at rest
TRUSTED_FACTOR, STUCK_FACTOR = 2, 9  # times the history's longest run of equal values
LEAST_STUCK_RUN = 24
STILL_RUN = 8
RESTING = 0.1  # a tag that changes in fewer of its rows mostly stands still
NARROW = 0.005  # of its level: a tag with less spread may come rounded to three digits
ONE_STEP = 1.5  # steps of its resolution: a tag that mostly stands still may move less unremarked
STILL_SHARE = 0.02  # a tag that stands still for this much of its history is never called stuck

_NEVER_STUCK = np.inf, np.inf, np.nan, np.nan


def survey(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tag's INSTRUMENT, and the least change that can be an anomaly, in scaled units."""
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
        return (0, 1, 0, 0, 0, *_NEVER_STUCK, UNUSED), 0.0
    ordered = np.sort(known)
    least, most = ordered[0], ordered[-1]
    tally = least >= 0 and bool((known == np.rint(known)).all())
    if least == most and tally and least >= IDLE_COUNT and least % 100:
        return (0, 1, 0, 0, 0, *_NEVER_STUCK, UNUSED), 0.0
    if least == most:
        resolution = _last_digit(least)
        bounds = least - 2 * resolution, least + 2 * resolution
        return (least, resolution, *bounds, resolution, *_NEVER_STUCK, CONSTANT), 0.0

    gaps = np.diff(ordered)
    gaps = gaps[gaps > 0]
    bounds = least - (most - least), most + (most - least)
    if len(gaps) == 1 and least in (0, -1) and most == 1:
        return (known.mean(), most - least, *bounds, 0, *_NEVER_STUCK, SWITCH), 0.0

    changes = np.diff(known)
    rises = changes[changes >= 0]
    falls, needed = (
        len(changes) - len(rises),
        FEW_RISES if tally and least >= 100 else COUNTER_RISES,
    )
    if np.count_nonzero(rises) >= max(COUNTER_RISES * falls, needed):
        spread = max(rises.std(), gaps.min() / 4 if rises.std() else rises.mean() / 4)
        bounds = min(bounds[0], 0), 4 * most
        step = float(np.diff(np.unique(rises.round(9))).min(initial=rises.mean() / 4))
        return (rises.mean(), spread, *bounds, 0, *_NEVER_STUCK, COUNTER), ONE_STEP * step

    starts = np.flatnonzero(np.r_[True, changes != 0, True])
    longest, held = np.diff(starts).max(), known[starts[np.diff(starts).argmax()]]
    rest = held if longest > 2 and held in (least, most, 0) else np.nan
    rounding = 10 ** np.ceil(np.log10(known.std() / 3))
    if known.std() > NARROW * abs(known.mean()) or gaps.min() > rounding / 100:
        rounding = np.nan
    runs = TRUSTED_FACTOR * longest, max(STUCK_FACTOR * longest, LEAST_STUCK_RUN), rest, rounding
    if longest > max(STILL_SHARE * len(known), STILL_RUN):
        runs = _NEVER_STUCK
    resting = np.count_nonzero(changes) < RESTING * len(changes)
    least_change = ONE_STEP * gaps.min() if resting else 0.0
    return (known.mean(), known.std(), *bounds, 0, *runs, MEASUREMENT), least_change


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
