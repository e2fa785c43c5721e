"""One score from all detectors, after the operator's tuning and accepted patterns."""

import numpy as np
from numba import njit

from millwatch.pipeline.detectors.residual.scoring import RESIDUALS
from millwatch.pipeline.stacks import record

PATTERNS = 8  # accepted per asset
ACTIVE = 0.5  # a pattern is in play while its leading sensor scores this much
EXPLAINED = 0.5  # the most that anything an operator has ruled out can score
_CHANGE_GAIN = 2 / 9  # a change is measured over about 8 rows, so noise does not pass for one

TUNING = record(sensitivity="f4", min_change="f4")  # the change is in scaled units
# What one sensor did in an alert: the range of each residual, and its highest score.
EXTENT = record(low=("f4", RESIDUALS), high=("f4", RESIDUALS), peak="f4")
PATTERN = record(lead="i4", window_peak="f4")  # the lead is -1 in an empty place
ECHO = record(
    seen="i4", ruled_out="i4"
)  # rows since the residual fired, and since it was overruled


@njit(cache=True, inline="always")
def lasting(score: float) -> float:
    """A deviation that is no longer news stays over 1, and well under a new one of its size."""
    return score if score <= 1 else 1 + np.log(score) / 2


@njit(cache=True, error_model="numpy")
def fuse(
    tunings: np.ndarray,  # (slots, sensors) TUNING
    patterns: np.ndarray,  # (slots, PATTERNS) PATTERN
    extents: np.ndarray,  # (slots, PATTERNS, sensors) EXTENT
    changes: np.ndarray,  # (slots, sensors): running mean of actual less expected
    echoes: np.ndarray,  # (slots,) ECHO
    slots: np.ndarray,
    scaled: np.ndarray,
    blind: np.ndarray,
    findings: np.ndarray,  # its scores and blame are tuned in place
    window_scores: np.ndarray,
    window_leads: np.ndarray,
    lengths: np.ndarray,
    warm: np.ndarray,
    residual_counts: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's score, the residual detector's own, and the largest of the window detectors'.

    The score is the largest of them, with one exception. A window goes on holding a fault long
    after it has ended, so a window detector is not heard on rows that the residual has judged.
    """
    fused, own, windows = np.empty(len(slots)), np.empty(len(slots)), np.zeros(len(slots))
    count = scaled.shape[1]
    factors = np.ones(count)
    for row in range(len(slots)):
        slot = slots[row]
        untuned = 0.0
        for i in range(count):
            tuning = tunings[slot, i]
            factors[i] = tuning.sensitivity
            if findings[row, i].score > untuned:
                untuned = findings[row, i].score
            if tuning.min_change > 0 and not np.isnan(findings[row, i].score):
                change = scaled[row, i] - findings[row, i].expected
                changes[slot, i] += _CHANGE_GAIN * (change - changes[slot, i])
                if abs(changes[slot, i]) < tuning.min_change:
                    factors[i] = min(factors[i], EXPLAINED / max(findings[row, i].score, 1.0))

        for p in range(PATTERNS):
            lead = patterns[slot, p].lead
            if lead < 0:
                break
            if findings[row, lead].score >= ACTIVE and _within(
                extents[slot, p, lead], findings, row, lead
            ):
                for i in range(count):
                    extent = extents[slot, p, i]
                    if (
                        extent.peak > 0
                        and findings[row, i].score > 0
                        and _within(extent, findings, row, i)
                    ):
                        factors[i] = min(factors[i], EXPLAINED / max(findings[row, i].score, 1.0))

        size, news = 0.0, 0.0
        for i in range(count):
            if not np.isnan(findings[row, i].score):
                findings[row, i].score *= factors[i]
                findings[row, i].blame *= factors[i] ** 2
                findings[row, i].news *= factors[i]
                findings[row, i].jolt *= factors[i]
                size = max(size, findings[row, i].score)
                news = max(news, findings[row, i].news)
        own[row] = max(news, lasting(size))

        echo = echoes[slot]
        echo.seen = 0 if size >= 1 and residual_counts else min(echo.seen + 1, 2**30)
        echo.ruled_out = 0 if untuned >= 1 > size else min(echo.ruled_out + 1, 2**30)
        for d in range(len(lengths)):
            lead, score = window_leads[row, d], window_scores[row, d]
            if np.isnan(score) or min(echo.seen, echo.ruled_out) < lengths[d] + 16:
                continue
            score *= tunings[slot, lead].sensitivity
            ruled_out = abs(changes[slot, lead]) < tunings[slot, lead].min_change
            for p in range(PATTERNS):
                if patterns[slot, p].lead >= 0 and extents[slot, p, lead].peak > 0:
                    ruled_out |= score <= patterns[slot, p].window_peak
            windows[row] = max(windows[row], min(score, EXPLAINED) if ruled_out else score)

        fused[row] = max(own[row], windows[row]) if residual_counts else windows[row]
        if blind[row]:
            own[row] = np.nan
        if blind[row] or not (residual_counts or warm[row]):
            fused[row] = np.nan
    return fused, own, windows


@njit(cache=True, inline="always")
def _within(extent: np.void, findings: np.ndarray, row: int, sensor: int) -> bool:
    inside = True
    for c in range(RESIDUALS):
        inside &= extent["low"][c] <= findings[row, sensor].residuals[c] <= extent["high"][c]
    return inside
