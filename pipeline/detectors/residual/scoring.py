"""The recurrence that scores rows: one pass over (slot, row), on stacked state."""

from typing import NamedTuple

import numpy as np
from numba import njit

from millwatch.pipeline.stacks import record

LEVEL, FORECAST, RELATION = CHANNELS = range(3)
ROW, SHORT, LONG, SPREAD, DRIFT = VIEWS = range(5)

SHORT_ROWS, LONG_ROWS, SPREAD_ROWS = 8, 32, 16  # spans of the averages
SHORT_GAIN, LONG_GAIN, SPREAD_GAIN = (2 / (n + 1) for n in (SHORT_ROWS, LONG_ROWS, SPREAD_ROWS))
WANDER_GAIN = 2 / 21
ANCHOR_GAIN = 1 / 16  # how soon a deviation stops being news
CALM = 0.8  # a sensor teaches its baseline only under this score
COMMIT_ROWS = 32  # and only once so many more rows have stayed under it
WINDUP = 1.5  # averages stop at this score, so that they come back soon after a fault ends

# Limits are the sizes that score 1. Residuals are in scaled units.
LIMITS = record(row="f4", short="f4", long="f4", clip="f4", drift="f4")
HABIT = record(
    follow="f4",  # the baselines' gain
    wander="f4",  # the gain of the quick baseline of a sensor with no fixed level, or 0
    wander_start="f4",  # where the history left that baseline
    range="f4",  # how far such a sensor may go from the history's level
    spread="f4",  # the usual size of its forecast error
    spread_limit="f4",
    watched="i4",
)
CHANNEL = record(
    baseline="f4",
    staged="f4",  # becomes the baseline at the next commit
    learning="f4",  # is staged at the next commit
    short="f4",
    long="f4",
    trend="f4",  # an average that is neither clipped nor explained away: it places the blame
    anchor="f4",  # the part of the residual that is no longer news
    news="f4",
)
SENSOR = record(
    wander="f4",
    lag1="f4",
    lag2="f4",
    spread="f4",
    last="f4",
    score="f4",
    score_at_change="f4",
    calm_rows="i4",
)
ASSET = record(rows="i4", suspect="i4", repair="f4", held="i4")


class Findings(NamedTuple):
    """Per row and sensor. Everything but the scores is in scaled units."""

    score: np.ndarray  # 1 is the threshold; NaN where the sensor is not judged
    news: np.ndarray  # the same, against the level that a lasting deviation has settled at
    view: np.ndarray  # channel * len(VIEWS) + view, of the score
    blame: np.ndarray
    residuals: np.ndarray  # (rows, sensors, channels)
    expected: np.ndarray
    band: np.ndarray
    steady: np.ndarray  # the value with drift taken out and gaps filled, for window detectors


@njit(cache=True, inline="always")
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@njit(cache=True, fastmath={"reassoc", "contract"}, inline="always")
def _dot(weights: np.ndarray, slot: int, sensor: int, values: np.ndarray) -> float:
    total = np.float32(0)
    for other in range(weights.shape[2]):
        total += weights[slot, sensor, other] * values[other]
    return total


@njit(cache=True, error_model="numpy")
def score_rows(
    shapes: np.ndarray,  # (slots, bins, sensors): the level at each phase
    widths: np.ndarray,  # (slots, parts, sensors): how much wider the limits are at each phase
    forecasts: np.ndarray,  # (slots, sensors, lags * sensors)
    relations: np.ndarray,  # (slots, sensors, sensors), with a zero diagonal
    limits: np.ndarray,  # (slots, sensors, channels) LIMITS
    habits: np.ndarray,  # (slots, sensors) HABIT
    channels: np.ndarray,  # (slots, sensors, channels) CHANNEL
    sensors: np.ndarray,  # (slots, sensors) SENSOR
    assets: np.ndarray,  # (slots,) ASSET
    slots: np.ndarray,
    scaled: np.ndarray,
    doubted: np.ndarray,  # (rows, sensors): nonzero where a value repeats for too long
    phases: np.ndarray,
    fresh: np.ndarray,
    suppressed: np.ndarray,
    out: Findings,
) -> None:
    count, bins = scaled.shape[1], shapes.shape[1]
    now, past = np.zeros(count, np.float32), np.zeros(2 * count, np.float32)
    usual, width = np.zeros(count, np.float32), np.ones(count, np.float32)
    usable = np.zeros(count, np.bool_)
    scores, news, views, blames, residuals, expected, bands, steady = out
    for row in range(len(slots)):
        slot = slots[row]
        asset = assets[slot]
        if fresh[row]:
            asset.rows, asset.repair = 0, 0.0
        start = asset.rows == 0
        asset.rows = min(asset.rows + 1, 3)

        # 1. Take out the cycle, and the level of a sensor that wanders.
        at = min(int(phases[row] * bins), bins - 1)
        after, part = (at + 1) % bins, phases[row] * bins - at
        gaps = 0
        for i in range(count):
            state, habit, value = sensors[slot, i], habits[slot, i], scaled[row, i]
            usual[i] = shapes[slot, at, i] + part * (shapes[slot, after, i] - shapes[slot, at, i])
            width[i] = widths[slot, at * widths.shape[1] // bins, i]
            # A value that froze while it was abnormal is still evidence of the fault.
            usable[i] = not (np.isnan(value) or (doubted[row, i] and state.score_at_change < 1))
            if start:
                state.calm_rows = 0
                if habit.wander and usable[i] and state.score < 1:
                    state.wander = value - usual[i]
            usual[i] += state.wander
            now[i] = value - usual[i] if usable[i] else state.lag1
            gaps += not usable[i]
        if gaps:
            for i in range(count):
                if not usable[i]:
                    now[i] = _dot(relations, slot, i, now) + channels[slot, i, RELATION].baseline
        for i in range(count):
            state = sensors[slot, i]
            if start:
                state.lag1 = state.lag2 = now[i]
            past[i], past[count + i] = state.lag1, state.lag2

        # 2. The three residuals, and the one sensor that best explains them.
        suspect, most = -1, 1.0
        for i in range(count):
            residuals[row, i, LEVEL] = now[i]
            residuals[row, i, FORECAST] = now[i] - _dot(forecasts, slot, i, past)
            residuals[row, i, RELATION] = now[i] - _dot(relations, slot, i, now)
            blame = 0.0
            for c in range(3):
                channel, limit = channels[slot, i, c], limits[slot, i, c]
                residual = residuals[row, i, c] - channel.baseline
                if not usable[i] or (
                    c == FORECAST and (asset.rows < 3 or np.isnan(sensors[slot, i].last))
                ):
                    residual = 0.0
                residuals[row, i, c] = residual
                channel.trend += SHORT_GAIN * (residual - channel.trend)
                size = max(abs(residual) / limit.row, abs(channel.trend) / limit.short)
                blame += size * size
            blames[row, i] = blame if usable[i] and habits[slot, i].watched else 0.0
            if blames[row, i] > most:
                suspect, most = i, blames[row, i]

        # 3. Judge the others as if the suspect had read true.
        repair = residuals[row, suspect, RELATION] if suspect >= 0 else 0.0
        if suspect >= 0:
            for i in range(count):
                if usable[i]:
                    residuals[row, i, RELATION] += relations[slot, i, suspect] * repair

        # 4. Score each residual alone and through its averages.
        for i in range(count):
            state, habit = sensors[slot, i], habits[slot, i]
            score, newest, view = 0.0, 0.0, 0
            for c in range(3):
                channel, limit = channels[slot, i, c], limits[slot, i, c]
                residual = np.float64(residuals[row, i, c]) / width[i]
                clipped = 0.0 if suppressed[row] else _clip(residual, limit.clip)
                short = channel.short + SHORT_GAIN * (clipped - channel.short)
                long = channel.long + LONG_GAIN * (clipped - channel.long)
                channel.short = _clip(short, WINDUP * limit.short)
                channel.long = _clip(long, WINDUP * limit.long)
                sizes = abs(residual) / limit.row, abs(short) / limit.short, abs(long) / limit.long
                for v in range(3):
                    if sizes[v] > score:
                        score, view = sizes[v], c * 5 + v
                recent = residual - channel.anchor
                if abs(recent) > abs(residual):
                    recent = residual
                channel.news += SHORT_GAIN * (_clip(recent, limit.clip) - channel.news)
                newest = max(newest, abs(recent) / limit.row, abs(channel.news) / limit.short)
                lasting = max(sizes[1], sizes[2]) >= CALM
                channel.anchor += ANCHOR_GAIN * ((residual if lasting else 0.0) - channel.anchor)
            error = min(abs(residuals[row, i, FORECAST]) / width[i], limits[slot, i, FORECAST].clip)
            spread = state.spread + SPREAD_GAIN * (error - habit.spread - state.spread)
            state.spread = min(spread, WINDUP * habit.spread_limit)
            if spread / habit.spread_limit > score:
                score, view = spread / habit.spread_limit, FORECAST * 5 + SPREAD
            if abs(state.wander) / habit.range > score:
                score, view = abs(state.wander) / habit.range, LEVEL * 5 + DRIFT

            judged = usable[i] and habit.watched
            scores[row, i] = score if judged else np.nan
            news[row, i] = min(newest, score) if judged else np.nan
            views[row, i] = view
            shown = view // 5
            if score < CALM or view % 5 == SPREAD:
                tighter = limits[slot, i, RELATION].row < limits[slot, i, LEVEL].row
                shown = RELATION if tighter else LEVEL
            expected[row, i] = usual[i] + now[i] - residuals[row, i, shown]
            if view % 5 == DRIFT and score >= CALM:
                expected[row, i] = usual[i] - state.wander
            bands[row, i] = limits[slot, i, shown].row * width[i]
            steady[row, i] = usual[i] - state.wander + now[i] - channels[slot, i, LEVEL].baseline

            # 5. Delayed commit.
            if usable[i]:
                if scaled[row, i] != state.last:
                    state.score_at_change = score
                state.score = score
                state.wander += habit.wander * _clip(now[i], limits[slot, i, LEVEL].clip)
            state.last = scaled[row, i] if usable[i] else np.nan
            calm = usable[i] and score < CALM and not (suppressed[row] or asset.held)
            state.calm_rows = state.calm_rows + 1 if calm else 0
            for c in range(3):
                channel = channels[slot, i, c]
                if state.calm_rows <= 1:
                    channel.staged = channel.learning = channel.baseline
                    continue
                gap = residuals[row, i, c] + channel.baseline - channel.learning
                channel.learning += habit.follow * gap
                if state.calm_rows == COMMIT_ROWS + 1:
                    channel.baseline = channel.staged
                    channel.staged = _clip(channel.learning, limits[slot, i, c].drift)
            if state.calm_rows > COMMIT_ROWS:
                state.calm_rows = 1 + 1
            state.lag2, state.lag1 = state.lag1, now[i]
