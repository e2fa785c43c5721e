"""One asset's prototypes: built from its history, searched per window, moved by its FIFO.

A pattern is a window's features followed by its traits. A place is a phase with its fraction.
A lesson is a pattern, then its place.
"""

import numpy as np
from numba import njit

from millwatch.pipeline.detectors.clusters import kmeans
from millwatch.pipeline.detectors.cyfa_phase.inputs import FEATURES, Layout
from millwatch.pipeline.detectors.window import Arrays

FIFO = 24  # lessons between two recomputations
INERTIA = 8  # an old prototype counts as this many lessons, so a mode that is resting survives
MIN_MEMBERS = 8  # windows per prototype; a phase with fewer borrows from its neighbours
SHRINK = 16  # a phase's scale counts the all-phase scale as this many more windows
# Least scales. Unit-norm features saturate, so one misjudged normal window lies as far out as any
# fault: their floor keeps it from setting the threshold. The traits' is for constant sensors.
FEATURE_FLOOR, TRAIT_FLOOR = 0.3, 0.1
FAR = 4.0  # scales. Only an operator's "this was normal" teaches a lesson so far out
NEAR = 1.0  # scales
EDGE = 0.49  # of a phase. Tracking jitters, so a window may also match the nearer neighbour

_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def build(patterns: np.ndarray, phase: np.ndarray, layout: Layout) -> Arrays:
    size = patterns.shape[1]
    weight = 1 / _scale(np.mean((patterns - patterns.mean(0)) ** 2, 0))[_columns(size)]
    weight[:FEATURES] = 1.0
    prototypes = np.empty((layout.phases, layout.prototypes, size), np.float32)
    squares, counts = np.empty((layout.phases, size)), np.empty((layout.phases, 1))
    for p in range(layout.phases):
        away = np.minimum((phase - p) % layout.phases, (p - phase) % layout.phases)
        members = patterns[away <= np.sort(away)[:MIN_MEMBERS][-1]]
        count = max(1, min(layout.prototypes, len(members) // MIN_MEMBERS))
        centres, member = kmeans(members * weight, count)
        centres /= weight
        prototypes[p] = centres[np.arange(layout.prototypes) % count]
        squares[p] = np.sum((members - centres[member]) ** 2, 0)
        counts[p] = max(1, len(members) - count)
    overall = squares.sum(0) / counts.sum()
    return {
        "prototypes": prototypes.astype(np.float16),
        "scale": _scale((squares + SHRINK * overall) / (counts + SHRINK)).astype(np.float16),
        "fifo": np.zeros((FIFO, size + 1), np.float16),
        "waiting": np.zeros(1, np.int32),
    }


def _columns(size: int) -> np.ndarray:
    """For each entry of a pattern, its entry in a scale: all features share the first."""
    return np.maximum(0, np.arange(size) - FEATURES + 1)


def _scale(variance: np.ndarray) -> np.ndarray:
    features = np.sqrt(variance[..., :FEATURES].sum(-1, keepdims=True) + FEATURE_FLOOR**2)
    return np.concatenate([features, np.sqrt(variance[..., FEATURES:] + TRAIT_FLOOR**2)], -1)


def search(
    state: Arrays, slot: np.ndarray, place: np.ndarray, patterns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pattern's distance (n,) from the nearest prototype of its phase, in scales, and the
    parts of that distance (n, 1 + 2 * sensors): the features', then each trait's, signed."""
    prototypes, scale = state["prototypes"].view(np.uint16), state["scale"].view(np.uint16)
    return _search(prototypes, scale, _HALVES, slot, place, patterns)[:2]


@njit(cache=True)
def _search(
    prototypes: np.ndarray,
    scale: np.ndarray,
    halves: np.ndarray,  # numba has no float16: this table reads it
    slot: np.ndarray,
    place: np.ndarray,
    patterns: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, width = len(slot), scale.shape[2]
    features = patterns.shape[1] - width + 1
    distances, winners = np.full(count, np.inf), np.zeros((count, 2), np.int64)
    phases, kinds = prototypes.shape[1:3]
    parts, trial, inverse = np.zeros((count, width)), np.empty(width), np.empty(width)
    for n in range(count):
        for i in range(width):
            inverse[i] = 1.0 / halves[scale[slot[n], int(place[n]) % phases, i]]
        before, after = int(place[n] + phases - EDGE) % phases, int(place[n] + EDGE) % phases
        for k in range(kinds if before == after else 2 * kinds):
            phase = before if k < kinds else after
            prototype = prototypes[slot[n], phase, k % kinds]
            apart = worst = 0.0
            for i in range(features):
                apart += (patterns[n, i] - halves[prototype[i]]) ** 2
            trial[0] = np.sqrt(apart) * inverse[0]
            for i in range(1, width):
                at = features + i - 1
                trial[i] = (patterns[n, at] - halves[prototype[at]]) * inverse[i]
                worst = max(worst, abs(trial[i]))
            distance = np.sqrt((trial[0] ** 2 + worst**2) / 2)
            if distance < distances[n]:
                distances[n], winners[n, 0], winners[n, 1] = distance, phase, k % kinds
                for i in range(width):
                    parts[n, i] = trial[i]
    return distances, parts, winners


def push(state: Arrays, slot: np.ndarray, lessons: np.ndarray) -> None:
    """Queue lessons. A full FIFO is folded into the prototypes and emptied."""
    fifo, bits = state["fifo"].view(np.uint16), lessons.astype(np.float16).view(np.uint16)
    done = 0
    while done < len(slot):
        done, full = _queue(fifo, state["waiting"], slot, bits, done)
        if full >= 0:
            _recompute(state, full)


@njit(cache=True)
def _queue(
    fifo: np.ndarray, waiting: np.ndarray, slot: np.ndarray, lessons: np.ndarray, first: int
) -> tuple[int, int]:
    """Queues until a FIFO is full. Returns the next lesson, and the full slot or -1."""
    for n in range(first, len(slot)):
        for i in range(lessons.shape[1]):
            fifo[slot[n], waiting[slot[n], 0], i] = lessons[n, i]
        waiting[slot[n], 0] += 1
        if waiting[slot[n], 0] == FIFO:
            return n + 1, slot[n]
    return len(slot), -1


def _recompute(state: Arrays, slot: int) -> None:
    """One k-means step over the FIFO, from the prototypes as they are."""
    lessons = state["fifo"][slot].astype(np.float32)
    patterns = np.ascontiguousarray(lessons[:, :-1])
    # From its phase's middle: a lesson that taught the next phase would leave its own one stale.
    place = np.floor(lessons[:, -1], dtype=np.float64) + 0.5
    bits, scale = state["prototypes"].view(np.uint16), state["scale"].view(np.uint16)
    distance, _, winner = _search(bits, scale, _HALVES, np.full(FIFO, slot), place, patterns)
    prototypes = state["prototypes"][slot].astype(np.float32)
    _pull(prototypes, patterns, winner, distance)
    phase = place.astype(np.int64) % len(prototypes)
    for p in set(phase[distance > FAR].tolist()):
        _admit(prototypes[p], patterns[(distance > FAR) & (phase == p)].mean(0))
    state["prototypes"][slot] = prototypes
    state["waiting"][slot] = 0


@njit(cache=True)
def _pull(
    prototypes: np.ndarray, patterns: np.ndarray, winner: np.ndarray, distance: np.ndarray
) -> None:
    for n in range(len(patterns)):
        if distance[n] <= FAR:
            prototype = prototypes[winner[n, 0], winner[n, 1]]
            for i in range(len(prototype)):
                prototype[i] += (patterns[n, i] - prototype[i]) / (INERTIA + 1)


def _admit(prototypes: np.ndarray, pattern: np.ndarray) -> None:
    """Make room for a new mode by merging the two prototypes that are most alike."""
    apart = np.sum((prototypes[:, None] - prototypes) ** 2, -1)
    np.fill_diagonal(apart, np.inf)
    keep, free = np.unravel_index(apart.argmin(), apart.shape)
    prototypes[keep] = (prototypes[keep] + prototypes[free]) / 2
    prototypes[free] = pattern


def drop(state: Arrays, slot: int, lesson: np.ndarray) -> None:
    """Take what lies near a lesson out of the FIFO, before it reaches a prototype."""
    queued = state["fifo"][slot, : state["waiting"][slot, 0]]
    scale = state["scale"][slot, int(lesson[-1]) % state["scale"].shape[1]]
    scale = scale[_columns(len(lesson) - 1)]
    apart = np.abs((queued[:, :-1] - lesson[:-1]) / scale).max(1)
    kept = queued[(apart > NEAR) | (np.abs(queued[:, -1] - lesson[-1]) > 1)]
    state["fifo"][slot, : len(kept)] = kept
    state["waiting"][slot] = len(kept)
