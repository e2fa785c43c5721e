"""Finds an asset's cycle and its shape. "No cycle" is an answer."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import fft

from millwatch.pipeline import cycles
from millwatch.pipeline.cycles import BINS, CLOCK, MACHINE
from millwatch.schemas.times import DAY

LEAST_ROWS = 6  # a shorter cycle is left to the forecast
LEAST_CYCLES = 3  # that the history must hold
LEAST_PEAK = 0.25  # autocorrelation, above the dip before it
LEAST_GAIN = 0.2  # the share of some sensor's held-out variance that the shape must explain
# Following a machine bends the phase to fit the rows, so that even noise shows a weak cycle.
MACHINE_GAIN, FEW_CYCLES_GAIN, FEW_CYCLES = 0.6, 0.8, 6
CLOCK_LENGTHS = (DAY // 24, DAY // 3, DAY // 2, DAY, 7 * DAY)
FOLDS = 4
SMOOTHING = (1e-3, 1.0, 300.0)  # penalties on the shape's curvature

_BEND = np.eye(BINS) * 2 - np.roll(np.eye(BINS), 1, 0) - np.roll(np.eye(BINS), -1, 0)
_CURVATURE = _BEND @ _BEND


@dataclass
class Cycle:
    record: np.ndarray  # (1,) CYCLE
    shape: np.ndarray  # (BINS, sensors); zero for a sensor that does not follow the cycle
    weights: np.ndarray  # (sensors,)
    phase: np.ndarray  # (rows,)
    level: np.ndarray  # (rows, sensors): the shape at each row, fitted without the row's block
    gain: np.ndarray  # (sensors,): the share of the variance that it explains

    @property
    def rows(self) -> float | None:
        return float(self.record["rows"][0]) or None


def find_cycle(
    scaled: np.ndarray, time: np.ndarray, fresh: np.ndarray, step: int, timezone: str
) -> Cycle:
    """The cycle that best predicts held-out rows."""
    rows, count = scaled.shape
    values = np.clip(np.nan_to_num(scaled), -8, 8).astype(np.float64)
    zeros = np.zeros((BINS, count), np.float32)
    best = Cycle(np.zeros(1, cycles.CYCLE), zeros, zeros[0], np.zeros(rows), values * 0, zeros[0])
    local = cycles.local_time(time, timezone)
    period = _period(values, time, step)
    for length in CLOCK_LENGTHS:
        usable = LEAST_ROWS * step <= length <= rows * step / (2 if length > DAY else LEAST_CYCLES)
        suggested = period is not None and abs(period * step / length - 1) < 0.02
        if usable and (suggested or length >= DAY):
            record = np.array([(CLOCK, length, length / step, 0, 1)], cycles.CYCLE)
            best = _better(best, _fold(values, record, local % length / length))
    if period is not None:
        cycle = _machine_cycle(values, scaled, time, fresh, period, step)
        if cycle.gain.max() >= (FEW_CYCLES_GAIN if rows < FEW_CYCLES * period else MACHINE_GAIN):
            best = _better(best, cycle)
    return best


def _better(old: Cycle, new: Cycle) -> Cycle:
    """The simpler, earlier one stands unless the other leaves clearly less unexplained."""
    left_old, left_new = (np.log(1.01 - cycle.gain).sum() for cycle in (old, new))
    margin = 0.1 * max(1, np.count_nonzero(old.gain))
    return new if new.gain.max() >= LEAST_GAIN and left_new < left_old - margin else old


def _period(values: np.ndarray, time: np.ndarray, step: int) -> float | None:
    """In rows: the first strong peak of the autocorrelation, refined on the spectrum."""
    place = np.rint((time - time[0]) / step).astype(np.int64)
    recent = place > place[-1] - min(4 * len(place), 2**17)
    place = place[recent] - place[recent][0]
    size = int(place[-1]) + 1
    longest = min(size, len(place)) // LEAST_CYCLES
    if longest <= LEAST_ROWS:
        return None
    centred = values[recent] - values[recent].mean(0)
    ramp = (place - place.mean()) / place.std()
    centred -= np.outer(ramp, ramp @ centred / len(ramp))
    grid = np.zeros((values.shape[1], size), np.float32)
    grid[:, place] = (centred / np.maximum(centred.std(0), 1e-9)).T
    padded = fft.next_fast_len(2 * size, real=True)
    power = np.abs(fft.rfft(grid, padded)) ** 2
    correlation = fft.irfft(power, padded)[:, : longest + 2] / len(place)
    correlation *= size / (size - np.arange(longest + 2))
    # A peak counts by its height over both zero and the lowest point before it.
    height = correlation - np.maximum(np.minimum.accumulate(correlation, 1), 0)
    periodic = height[:, LEAST_ROWS:].max(1) >= max(LEAST_PEAK, 5 / len(place) ** 0.5)
    if not periodic.any():
        return None
    strength = (np.maximum(height[periodic], 0) ** 2).mean(0) ** 0.5
    middle = strength[1:-1]
    peaks = 1 + np.flatnonzero((middle >= strength[:-2]) & (middle > strength[2:]))
    peaks = peaks[peaks >= LEAST_ROWS]
    if len(peaks) == 0:
        return None
    first = peaks[strength[peaks] >= 0.85 * strength[peaks].max()][0]
    near = peaks[(peaks >= first) & (peaks < 1.3 * first)]
    lag = int(near[strength[near].argmax()])

    # The harmonics of the true frequency line up with the spectrum's peaks.
    spectrum = power[periodic].sum(0)
    reach = max(1 / lag, 0.03)
    tried = padded / lag * (1 + np.linspace(-reach, reach, 2 * int(8 * reach * padded / lag) + 41))
    bins = np.arange(len(spectrum))
    comb = sum(np.interp(tried * k, bins, spectrum, right=0) for k in range(1, 5))
    return float(padded / tried[np.argmax(comb)])


def _machine_cycle(
    values: np.ndarray,
    scaled: np.ndarray,
    time: np.ndarray,
    fresh: np.ndarray,
    rows: float,
    step: int,
) -> Cycle:
    """Take a shape from a few cycles, follow the history with it, and take the shape again."""
    length = rows * step
    record = np.array([(MACHINE, length, rows, time[0], 1)], cycles.CYCLE)
    runs = np.r_[np.flatnonzero(fresh), len(fresh)]
    start = runs[np.diff(runs).argmax()]
    few = slice(start, start + min(np.diff(runs).max(), int(max(8 * rows, 200))))
    record["origin"] = time[start]
    cycle = _fold(values[few], record, (time[few] - time[start]) / length % 1.0)
    if not cycle.gain.any():
        return cycle
    for _ in range(1 if few.stop - few.start == len(values) else 2):
        tracks, offsets = np.zeros(1, cycles.TRACK), np.zeros((1, values.shape[1]), np.float32)
        slots = np.zeros(len(time), np.int64)
        phase = cycles.follow_cycles(
            *(cycle.record, cycle.shape[None], cycle.weights[None], tracks, offsets),
            *(slots, time, time, scaled, fresh),
        )
        cycle = _fold(values, record, phase)
    turns = np.diff(phase)[~fresh[1:]] - np.diff(time)[~fresh[1:]] / length
    pace = 1 + ((turns + 0.5) % 1 - 0.5).clip(-0.2 / rows, 0.2 / rows).mean() * rows
    cycle.record["length"], cycle.record["rows"] = length / pace, rows / pace
    cycle.record["origin"] = time[-1] - round(phase[-1] * length / pace)
    return cycle


def _fold(values: np.ndarray, record: np.ndarray, phase: np.ndarray) -> Cycle:
    """A periodic smoothing spline per sensor, as smooth as blocked cross-validation prefers."""
    rows, count = values.shape
    at = np.minimum((phase * BINS).astype(np.int64), BINS - 1)
    after, part = (at + 1) % BINS, phase * BINS - at
    # Whole cycles take turns in the folds, so that slow drift does not pass for a poor shape.
    block = max(int(np.ceil(record["rows"][0])), 1)
    fold = np.arange(rows) // block % FOLDS
    grams, sums = np.zeros((FOLDS, BINS, BINS)), np.zeros((FOLDS, BINS, count))
    _accumulate(fold, at, part, values, grams, sums)
    grams = np.concatenate([grams.sum(0) - grams, grams.sum(0, keepdims=True)])
    sums = np.concatenate([sums.sum(0) - sums, sums.sum(0, keepdims=True)])

    total = np.maximum((values**2).mean(0), 1e-12)
    shape, level, left = np.zeros((BINS, count)), np.zeros(values.shape), total * 0.95
    for penalty in SMOOTHING:
        shapes = np.linalg.solve(grams + penalty * _CURVATURE + 1e-6 * np.eye(BINS), sums)
        held_out = shapes[fold, at] * (1 - part[:, None]) + shapes[fold, after] * part[:, None]
        error = ((values - held_out) ** 2).mean(0)
        wins = error < left
        shape[:, wins], level[:, wins], left[wins] = (
            shapes[FOLDS][:, wins],
            held_out[:, wins],
            error[wins],
        )
    follows = shape.any(0)
    weights = np.where(follows, 1 / np.maximum(left, 1e-4), 0).astype(np.float32)
    record = record.copy()
    slopes = (np.roll(shape, -1, 0) - shape) * BINS
    record["steepness"] = max((weights * slopes**2).sum(1).mean(), 1e-6)
    gain = np.where(follows, 1 - left / total, 0)
    return Cycle(record, shape.astype(np.float32), weights, phase, level, gain)


@njit(cache=True)
def _accumulate(
    fold: np.ndarray,
    at: np.ndarray,
    part: np.ndarray,
    values: np.ndarray,
    grams: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(fold)):
        k, a, b, w = fold[row], at[row], (at[row] + 1) % BINS, part[row]
        grams[k, a, a] += (1 - w) ** 2
        grams[k, b, b] += w * w
        grams[k, a, b] += w * (1 - w)
        grams[k, b, a] += w * (1 - w)
        for i in range(values.shape[1]):
            sums[k, a, i] += (1 - w) * values[row, i]
            sums[k, b, i] += w * values[row, i]
