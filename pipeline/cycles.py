"""Where in its cycle a machine is: by the plant's clock, or by following the machine itself."""

from datetime import timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from numba import njit

from millwatch.pipeline.stacks import record
from millwatch.schemas.times import SECOND, from_micros

NO_CYCLE, CLOCK, MACHINE = range(3)
BINS = 168  # points on a cycle's shape: one an hour, if the cycle is a week

_QUARTER_HOUR = 900 * SECOND  # every zone changes its offset on one of these
_MISFIT_CAP = 16.0  # squared standard deviations: one faulty sensor cannot outvote the others
_LOST = 3.0  # mean misfit that starts a search; about 1 is usual
_SLIP = 0.05  # the most that a machine's pace may differ from the history's

CYCLE = record(
    kind="i8",
    length="f8",  # microseconds
    rows="f8",
    origin="i8",  # a time at which the history was at phase 0
    steepness="f8",  # the shape's mean squared slope, weighted as the misfit is
)
TRACK = record(
    time="i8",
    phase="f8",
    slip="f8",
    misfit="f4",
    searched="i4",  # rows since the search began; 0 if there is none
    locked="i4",
    costs=("f4", BINS),  # the misfit, had the phase been so many bins further on
)


def local_time(time: np.ndarray, timezone: str) -> np.ndarray:
    """What the plant's clocks show, so that daylight saving does not shift a daily cycle."""
    if timezone == "UTC":
        return time
    quarters, index = np.unique(time // _QUARTER_HOUR, return_inverse=True)
    offsets = [_offset(timezone, quarter) for quarter in quarters.tolist()]
    return time + np.array(offsets, np.int64)[index]


@lru_cache(4096)
def _offset(timezone: str, quarter: int) -> int:
    offset = from_micros(quarter * _QUARTER_HOUR).astimezone(ZoneInfo(timezone)).utcoffset()
    return (offset or timedelta()) // timedelta(microseconds=1)


@njit(cache=True)
def follow_cycles(
    cycles: np.ndarray,  # (slots,) CYCLE
    shapes: np.ndarray,  # (slots, BINS, sensors): the scaled values at each phase
    weights: np.ndarray,  # (slots, sensors): 1 / variance around the shape; 0 if it has none
    tracks: np.ndarray,  # (slots,) TRACK
    offsets: np.ndarray,  # (slots, sensors): running mean of the distance from the shape
    slots: np.ndarray,
    time: np.ndarray,
    local: np.ndarray,
    scaled: np.ndarray,
    fresh: np.ndarray,
) -> np.ndarray:
    """Each row's phase, in [0, 1).

    A machine cycle is followed by a phase-locked loop. After a start, and whenever the shape stops
    fitting, every other phase is tried for one cycle and a clearly better one is taken.
    """
    phases = np.zeros(len(slots))
    for row in range(len(slots)):
        slot = slots[row]
        cycle, track = cycles[slot], tracks[slot]
        if cycle.kind == CLOCK:
            phases[row] = (local[row] % np.int64(cycle.length)) / cycle.length
        if cycle.kind != MACHINE:
            continue
        if track.time == 0:
            track.time = cycle.origin
        phase = (track.phase + (1 + track.slip) * (time[row] - track.time) / cycle.length) % 1.0
        track.time = time[row]
        if fresh[row]:
            track.locked, track.searched = 0, 0

        at = min(int(phase * BINS), BINS - 1)
        after, part = (at + 1) % BINS, phase * BINS - at
        gain = 1 / max(cycle.rows / 2, 16.0)
        pull, misfit, voters = 0.0, 0.0, 0
        for sensor in range(scaled.shape[1]):
            weight = weights[slot, sensor]
            if weight == 0 or np.isnan(scaled[row, sensor]):
                continue
            rise = shapes[slot, after, sensor] - shapes[slot, at, sensor]
            error = scaled[row, sensor] - shapes[slot, at, sensor] - part * rise
            error -= offsets[slot, sensor]
            squared = weight * error * error
            if track.locked:
                offsets[slot, sensor] += gain / 4 * error
            pull += weight * error * rise * BINS / (1 + squared / _MISFIT_CAP)
            misfit += min(squared, _MISFIT_CAP)
            voters += 1
        track.misfit += (misfit / max(voters, 1) - track.misfit) / 8

        jump = 0.0
        if track.searched or not track.locked or track.misfit > _LOST:
            if track.searched == 0:
                track.costs[:] = 1.0
                track.costs[0] = 0.0  # a tie goes to the phase that the clock gives
            track.searched += 1
            best = _search(
                track.costs, shapes[slot], weights[slot], offsets[slot], scaled[row], phase
            )
            done = track.searched >= max(cycle.rows, 16.0)
            if not track.locked or (done and track.costs[best] < track.costs[0] / 2):
                jump = best / BINS
            if done:
                phase, jump = phase + jump, 0.0
                track.locked, track.searched, track.misfit = 1, 0, 1.0
        phases[row] = (phase + jump) % 1.0
        if track.locked:
            lag = pull / cycle.steepness
            phase += gain * lag
            slip = track.slip + gain * gain / 8 * lag * cycle.rows
            track.slip = min(max(slip, -_SLIP), _SLIP)
        track.phase = phase
    return phases


@njit(cache=True)
def _search(
    costs: np.ndarray,
    shape: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    scaled: np.ndarray,
    phase: float,
) -> int:
    nearest = int(phase * BINS + 0.5)
    for sensor in range(len(scaled)):
        if weights[sensor] > 0 and not np.isnan(scaled[sensor]):
            for shift in range(BINS):
                error = scaled[sensor] - offsets[sensor] - shape[(nearest + shift) % BINS, sensor]
                squared = weights[sensor] * error * error
                costs[shift] += squared / (1 + squared / _MISFIT_CAP)
    best = 0
    for shift in range(BINS):
        if costs[shift] < costs[best]:
            best = shift
    return best
