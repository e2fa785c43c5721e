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
_MISFIT_CAP = np.float32(16)  # variances: one faulty sensor cannot outvote the others
_LOST = 3.0  # mean misfit that starts a search; about 1 is usual
_REACH = 18  # quarter standard deviations of the phase that are tried, each way
_SLACK, _SLACK_CYCLES = 0.03, 200  # a machine that has slipped is held so loosely, for a time
_SLIP = 0.15  # the most that a machine's pace may differ from the history's

CYCLE = record(
    kind="i8",
    length="f8",  # microseconds
    rows="f8",
    origin="i8",  # a time at which the history was at phase 0
    flat="f8",  # a squared slope of the shape, weighted as the misfit is, that may be only noise
    looseness="f8",  # how much a machine's pace varies from one cycle to the next
)
TRACK = record(
    time="i8",
    phase="f8",
    slip="f8",
    doubt="f8",  # the phase's variance,
    slip_doubt="f8",  # the slip's,
    link="f8",  # and their covariance
    slack="f8",
    misfit="f4",
    searched="i4",  # rows since the search began; 0 if there is none
    locked="i4",
    trial="i4",  # rows left of the first cycle after a start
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


@njit(cache=True, error_model="numpy")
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

    A machine cycle is followed by a Kalman filter on its phase and pace. After a start, and
    whenever the shape stops fitting, every other phase is tried for one cycle and a clearly better
    one is taken.
    """
    phases, fits = np.zeros(len(slots)), np.zeros(BINS)
    for row in range(len(slots)):
        slot = slots[row]
        cycle, track = cycles[slot], tracks[slot]
        if cycle.kind == CLOCK:
            phases[row] = (local[row] % np.int64(cycle.length)) / cycle.length
        if cycle.kind != MACHINE:
            continue
        if track.time == 0:
            track.time = cycle.origin
        turns = (time[row] - track.time) / cycle.length
        phase, track.time = _wrap(track.phase + (1 + track.slip) * turns), time[row]
        if fresh[row]:  # a machine that keeps its pace has kept time, until a row says otherwise
            track.locked, track.searched = cycle.looseness < _SLACK / 3, 0
            track.trial = track.locked * (int(cycle.rows) + 1)
            _restart(track, cycle.looseness)
        elif track.locked:
            track.slack *= max(1 - turns / _SLACK_CYCLES, 0.0)
            loose = max(cycle.looseness, track.slack) ** 2 * turns
            track.doubt += turns * (2 * track.link + turns * track.slip_doubt) + loose / 16
            track.link += turns * track.slip_doubt
            track.slip_doubt += loose

        # Try the expected phase, then, if it fits badly, the phases near it: an edge that comes
        # early has no slope to pull on where it was expected.
        best, least, misfit, pull, steepness, voters = 0.0, np.inf, 0.0, 0.0, 0.0, 0
        for attempt in range(2 * _REACH + 1):
            away = (attempt + 1) // 2 * (1 - attempt % 2 * 2) / 4  # standard deviations
            shift = away * np.sqrt(track.doubt)
            place = _wrap(phase + shift) * BINS
            at = min(int(place), BINS - 1)
            after, cost, slope, steep, voters = at + 1 if at + 1 < BINS else 0, 0.0, 0.0, 0.0, 0
            for sensor in range(scaled.shape[1]):
                weight = weights[slot, sensor]
                if weight == 0 or np.isnan(scaled[row, sensor]):
                    continue
                rise = shapes[slot, after, sensor] - shapes[slot, at, sensor]
                error = scaled[row, sensor] - shapes[slot, at, sensor] - (place - at) * rise
                error -= offsets[slot, sensor]
                trust = weight / (1 + weight * error * error / _MISFIT_CAP)
                cost += trust * error * error
                slope += trust * error * rise * BINS
                steep += trust * (rise * BINS) ** 2
                voters += 1
                if attempt == 0 and track.locked:
                    # While the rest fit, one sensor's large error is its own bias, and not a lag.
                    alone = scaled.shape[1] > 2 and _LOST < track.misfit < _MISFIT_CAP / 3
                    share = 1.0 if alone else (trust / weight) ** 4
                    offsets[slot, sensor] += error * share / max(2 * cycle.rows, 64)
            if cost + away * away < least:
                best, misfit, pull, steepness = shift, cost, slope, steep
                least = cost + away * away if attempt else cost * 0.75  # others must be far better
            if attempt == 0 and (cost <= _LOST * voters or not track.locked):
                break
        if track.trial:
            track.trial, track.locked = track.trial - 1, misfit <= 2 * _LOST * voters
            track.trial, track.searched = track.trial * track.locked, 0
        track.misfit += (misfit / max(voters, 1) - track.misfit) / 8
        # A machine that keeps its pace is not followed through a fault.
        astray = track.misfit > _LOST and max(cycle.looseness, track.slack) < _SLACK / 3
        if track.locked and not astray and misfit <= _MISFIT_CAP * 0.6 * voters:
            told = max(1 - cycle.flat / steepness, 0.0) / max(misfit / voters, 1.0) if pull else 0.0
            pull, steepness = pull * told, steepness * told
            kept = 1 / (1 + track.doubt * steepness)
            shift = (pull + steepness * best) * kept if told else best / track.doubt
            phase += track.doubt * shift
            track.slip = min(max(track.slip + track.link * shift, -_SLIP), _SLIP)
            track.slip_doubt = min(track.slip_doubt - track.link**2 * steepness * kept, _SLIP**2)
            track.doubt, track.link = track.doubt * kept, track.link * kept

        jump = 0.0
        if track.searched or not track.locked or track.misfit > _LOST or track.doubt > _SLIP**2:
            if track.searched == 0:
                for shift_bins in range(BINS):  # a tie goes to the phase that is expected
                    track.costs[shift_bins] = shift_bins > 0
            track.searched += 1
            _try_all(fits, shapes[slot], weights[slot], offsets[slot], scaled[row], _wrap(phase))
            found = _add(track.costs, 1.0 if track.locked else max(1 - 8 / cycle.rows, 0.8), fits)
            if not track.locked and fits[found] > 2 * _LOST * voters:  # the guess so far was wrong
                found = _add(track.costs, 0.02, fits)
            done = track.searched >= max(cycle.rows, 16.0)
            good = min(track.costs[0] / 2, _LOST * voters * track.searched)
            if not track.locked or (done and track.costs[found] < good):
                jump = found / BINS
            if done and (jump or not track.locked or track.doubt > _SLIP**2):
                track.slack = _SLACK if jump and track.locked else track.slack
                _restart(track, max(cycle.looseness, track.slack))
            if done:
                phase, jump = phase + jump, 0.0
                track.locked, track.searched, track.misfit = 1, 0, 1.0
        phases[row], track.phase = _wrap(phase + jump), phase
    return phases


@njit(cache=True, inline="always")
def _restart(track: np.void, looseness: float) -> None:
    track["doubt"], track["link"], track["misfit"] = 1 / BINS**2 + looseness**2 / 4, 0.0, 1.0
    track["slip"], track["slip_doubt"] = 0.0, looseness**2


@njit(cache=True, inline="always")
def _wrap(phase: float) -> float:
    return phase - np.floor(phase)


@njit(cache=True, error_model="numpy")
def _try_all(
    fits: np.ndarray,
    shape: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    scaled: np.ndarray,
    phase: float,
) -> None:
    """Fills `fits` with one row's misfit, had the phase been so many bins further on."""
    nearest = int(phase * BINS + 0.5)
    for shift in range(BINS):
        fits[shift] = 0
    for sensor in range(len(scaled)):
        if weights[sensor] > 0 and not np.isnan(scaled[sensor]):
            value, weight = scaled[sensor] - offsets[sensor], weights[sensor]
            for shift in range(BINS):
                at = nearest + shift - (BINS if nearest + shift >= BINS else 0)
                squared = weight * (value - shape[at, sensor]) ** 2
                fits[shift] += squared * _MISFIT_CAP / (squared + _MISFIT_CAP)


@njit(cache=True)
def _add(costs: np.ndarray, kept: float, fits: np.ndarray) -> int:
    """Returns the least of the new costs."""
    best = 0
    for shift in range(BINS):
        costs[shift] = kept * costs[shift] + fits[shift]
        if costs[shift] < costs[best]:
            best = shift
    return best
