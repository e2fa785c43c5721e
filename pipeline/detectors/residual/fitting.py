"""Fits the three linear models to one asset, and sets limits from their held-out residuals."""

from collections.abc import Callable

import numpy as np
from numba import njit

from millwatch.pipeline.detectors.residual import scoring
from millwatch.pipeline.detectors.residual.regression import fit_forecast, fit_relations
from millwatch.pipeline.detectors.residual.scoring import (
    FORECAST,
    LONG_GAIN,
    SHORT_GAIN,
    SPREAD_GAIN,
)
from millwatch.pipeline.detectors.window import Arrays
from millwatch.pipeline.stacks import as_bytes

BLOCKS = 10
WANDER_WIDENING = 2.5
LEAST_SCALE = 0.05
PARTS = 24


def fit(
    scaled: np.ndarray,
    level: np.ndarray,
    phase: np.ndarray,
    fresh: np.ndarray,
    shapes: np.ndarray,
    noise: np.ndarray,
    watched: np.ndarray,
    threshold_for: Callable[[np.ndarray], float],
) -> Arrays:
    rows, count = scaled.shape
    now = np.nan_to_num(scaled - level)
    now += noise * np.random.default_rng(0).standard_normal(now.shape)
    means = now[: rows // BLOCKS * BLOCKS].reshape(BLOCKS, -1, count).mean(1)
    wanders = means.var(0) > now.var(0) / 2
    gain = np.where(wanders, scoring.WANDER_GAIN, 0.0)
    slow = _trail(now, gain, fresh)
    now = now - slow
    forecasts, forecast_errors = fit_forecast(now, fresh)
    relations, relation_errors = fit_relations(now)
    residuals = np.stack([now, forecast_errors, relation_errors], 2)
    row = np.maximum(_scale(residuals), LEAST_SCALE * now.std(0)[:, None]) + 1e-6
    clip = 5 * row
    error = np.minimum(np.abs(forecast_errors), clip[:, FORECAST])
    short, long = (_average(np.clip(residuals, -clip, clip), g) for g in (SHORT_GAIN, LONG_GAIN))
    spread = _average(error - error.mean(0), SPREAD_GAIN)
    short_scale = np.maximum(_scale(short), row * _white(SHORT_GAIN))
    long_scale = np.maximum(_scale(long), row * _white(LONG_GAIN))
    spread_scale = np.maximum(_scale(spread), row[:, FORECAST] * _white(SPREAD_GAIN))
    widening = np.where(wanders, WANDER_WIDENING, 1.0)
    scores = np.maximum(np.abs(residuals) / row, np.abs(short) / short_scale)
    scores = np.maximum(scores, np.abs(long) / long_scale).max(2)
    scores = np.maximum(scores, spread / spread_scale) / widening * watched
    threshold = threshold_for(scores.max(1)) * widening

    limits = np.zeros((count, 3), scoring.LIMITS)
    limits["row"] = row * threshold[:, None]
    limits["short"] = short_scale * threshold[:, None]
    limits["long"] = long_scale * threshold[:, None]
    limits["clip"] = clip * widening[:, None]
    limits["drift"] = 2 * limits["row"]
    habits = np.zeros(count, scoring.HABIT)
    habits["follow"] = 2 / (rows / 4 + 1)
    habits["wander"] = gain
    habits["wander_start"] = slow[-1]
    habits["range"] = 30
    habits["spread"] = error.mean(0)
    habits["spread_limit"] = spread_scale * threshold
    habits["watched"] = watched
    return {
        "shapes": shapes.astype(np.float32),
        "widths": np.ones((PARTS, count), np.float32),
        "forecasts": np.ascontiguousarray(forecasts, np.float32),
        "relations": np.ascontiguousarray(relations, np.float32),
        "limits": as_bytes(limits),
        "habits": as_bytes(habits),
    }


def _white(gain: float) -> float:
    return (gain / (2 - gain)) ** 0.5


def _scale(values: np.ndarray) -> np.ndarray:
    place = int(0.999 * (len(values) - 1))
    tail = np.partition(np.abs(values), place, axis=0)[place]
    return np.maximum(np.sqrt((values**2).mean(0)), tail / 3.3)


def _average(values: np.ndarray, gain: float) -> np.ndarray:
    flat = np.ascontiguousarray(values).reshape(len(values), -1)
    behind = _trail(flat, np.full(flat.shape[1], gain), np.zeros(len(flat), bool))
    return (behind + gain * (flat - behind)).reshape(values.shape)


@njit(cache=True)
def _trail(values: np.ndarray, gain: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    out, level = np.empty(values.shape), np.zeros(values.shape[1])
    for row in range(len(values)):
        for i in range(len(level)):
            if fresh[row] and gain[i]:
                level[i] = values[row, i]
            out[row, i] = level[i]
            level[i] += gain[i] * (values[row, i] - level[i])
    return out
