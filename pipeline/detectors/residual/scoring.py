"""The recurrence that scores rows: one pass over (slot, row), on stacked state.

Each sensor has four tracks: its level and its relation to the others, each against a slow baseline
that stays near the trained one, and against a quick one that shows steps in a wandering signal.
"""

import numpy as np
from numba import njit

from millwatch.pipeline.stacks import record

LEVEL, RELATION, QUICK_LEVEL, QUICK_RELATION, FORECAST = range(5)
TRACKS, RESIDUALS = 4, 5
ROW, SHORT, LONG, SPREAD = range(4)  # the views of a residual
VIEWS = 4

f32 = np.float32  # a Python float would turn the kernel's arithmetic into 64 bits
SHORT_ROWS, LONG_ROWS, SPREAD_ROWS, QUICK_ROWS = 8, 32, 16, 20  # spans of the averages
SHORT_GAIN, LONG_GAIN, SPREAD_GAIN, QUICK_GAIN = (
    f32(2 / (span + 1)) for span in (SHORT_ROWS, LONG_ROWS, SPREAD_ROWS, QUICK_ROWS)
)
ANCHOR_GAIN = f32(1 / 16)  # how soon a deviation stops being news
BLAME_KEPT = f32(0.8)  # from one row to the next
CALM = f32(0.8)  # a sensor teaches its slow baselines only under this score
COMMIT_ROWS = 32  # and only once so many more rows have stayed under it
QUICK_COMMIT_ROWS = 8
SETTLING_ROWS = 16  # after a start, until the quick baselines are known
WINDUP = f32(1.1)  # an average keeps no more than this score unless the newest rows bear it out
SPREAD_WINDUP = f32(2)  # the size of noise is itself noisy
SLACK = f32(0.3)  # of a limit: about two standard deviations
RECOVERED = f32(0.2)  # of a fault's size: what is left is followed, like drift
ERROR_CLIP = f32(3)  # the most that one forecast error counts in an average, as a score
SUSPECTS = 3  # sensors whose error is taken out of the others' relations
ZERO, ONE = f32(0), f32(1)

# Residuals are in scaled units. `row`, `short`, `long` and `spread_gain` turn one into a score.
LIMITS = record(
    row="f4",
    short="f4",
    long="f4",
    clip="f4",  # the most that one row adds to an average, so that one bad sample is no fault
    reach="f4",  # how far a slow baseline may go; how far a row moves a quick one that is held
    follow="f4",  # a slow baseline's gain
    hold="f4",  # a step that a quick baseline does not follow
    start="f4",  # where the history left the baseline
)
HABIT = record(
    wanders="f4",  # 1 if it is forecast from its recent level, 0 if from its trained one
    forecast="f4",
    bias_gain="f4",
    spread="f4",  # the usual size of the forecast's error
    spread_gain="f4",
    jolt="f4",
    shown="i4",  # the track that gives the expected value while all is well
    watched="i4",
)
TRACK = record(
    baseline="f4",
    staged="f4",  # becomes the baseline at the next commit
    learning="f4",  # is staged at the next commit
    short="f4",
    long="f4",
    anchor="f4",  # the part of the residual that is no longer news
    news="f4",
    worst="f4",  # the largest anchor of this excursion
    home="f4",  # the baseline before a fault moved it: going back there is no fault
)
SENSOR = record(
    now="f4",
    lag1="f4",
    lag2="f4",
    offset="f4",  # what followed drift adds to the forecast's errors
    bias="f4",
    spread="f4",
    last="f4",
    score="f4",
    score_at_change="f4",
    blame="f4",
    calm_rows="i2",
    surprised="i2",  # the last row was far from its forecast
)
ASSET = record(rows="i8", held="i4", uneasy="i4")
# What is found about one sensor in one row. All but the scores are in scaled units.
FINDING = record(
    score="f4",  # 1 is the threshold; NaN where the sensor is not judged
    news="f4",  # the same, against the level that a lasting deviation has settled at
    jolt="f4",  # the same, from this row's level alone
    blame="f4",
    expected="f4",
    band="f4",
    view="i4",  # residual * VIEWS + view, of the score
    residuals=("f4", RESIDUALS),
)

_FAST = {"reassoc", "contract", "nsz"}


@njit(cache=True, inline="always")
def _clip(value: np.float32, limit: np.float32) -> np.float32:
    return min(max(value, -limit), limit)


@njit(cache=True, error_model="numpy", fastmath=_FAST)
def score_rows(
    shapes: np.ndarray,  # (slots, bins, sensors): the level at each phase
    forecasts: np.ndarray,  # (slots, sensors, lags * sensors)
    relations: np.ndarray,  # (slots, sensors, sensors), with a zero diagonal
    limits: np.ndarray,  # (slots, sensors, TRACKS) LIMITS
    habits: np.ndarray,  # (slots, sensors) HABIT
    tracks: np.ndarray,  # (slots, sensors, TRACKS) TRACK
    sensors: np.ndarray,  # (slots, sensors) SENSOR
    assets: np.ndarray,  # (slots,) ASSET
    slots: np.ndarray,
    scaled: np.ndarray,
    doubted: np.ndarray,  # (rows, sensors): nonzero where a value repeats for too long
    phases: np.ndarray,
    fresh: np.ndarray,
    suppressed: np.ndarray,
    findings: np.ndarray,  # (rows, sensors) FINDING, to fill
    steady: np.ndarray,  # to fill: the values with drift taken out and gaps filled
    work: np.ndarray,  # (8, 2 * sensors) float32
) -> None:
    count, bins = scaled.shape[1], shapes.shape[1]
    now, past, usual, unrelated = work[0], work[1], work[2], work[3]
    fast, errors, usable, chosen = work[4], work[5], work[6], work[7]
    for row in range(len(slots)):
        slot = slots[row]
        asset = assets[slot]
        asset.rows = 1 if fresh[row] else asset.rows + 1
        age = asset.rows

        # 1. Take out the cycle, and fill gaps from the other sensors.
        at = min(int(phases[row] * bins), bins - 1)
        after, part = at + 1 if at + 1 < bins else 0, f32(phases[row] * bins - at)
        gaps = 0
        for i in range(count):
            state, value = sensors[slot, i], scaled[row, i]
            usual[i] = shapes[slot, at, i] + part * (shapes[slot, after, i] - shapes[slot, at, i])
            # A value that froze while it was abnormal is still evidence of the fault.
            known = not (np.isnan(value) or (doubted[row, i] and state.score_at_change < ONE))
            now[i], usable[i] = value - usual[i] if known else state.now, known
            past[i], past[count + i] = state.lag1, state.lag2
            gaps += not known
        for _ in range(min(gaps, 4)):
            for i in range(count):
                if not usable[i]:
                    total = tracks[slot, i, QUICK_RELATION].baseline
                    for j in range(count):
                        total += relations[slot, i, j] * now[j]
                    now[i] = total

        # 2. What the other sensors, and the rows before, leave unexplained.
        uneasy = asset.uneasy > 0
        for i in range(count):
            state, related, forecast = sensors[slot, i], ZERO, ZERO
            for j in range(count):
                related += relations[slot, i, j] * now[j]
            for j in range(forecasts.shape[2]):
                forecast += forecasts[slot, i, j] * past[j]
            recent = now[i] if age == 1 else tracks[slot, i, QUICK_LEVEL].learning
            fast[i] = now[i] - habits[slot, i].wanders * recent
            unrelated[i], errors[i] = now[i] - related, fast[i] - forecast - state.offset
            for t in (RELATION, QUICK_RELATION):
                away = abs(unrelated[i] - tracks[slot, i, t].baseline)
                uneasy |= away * limits[slot, i, t].row >= CALM

        # 3. Find the sensors that best explain it, and judge the others as if those read true.
        for turn in range(SUSPECTS if uneasy else 0):
            suspect, most = -1, ZERO
            for i in range(count):
                state, habit = sensors[slot, i], habits[slot, i]
                if turn == 0:
                    chosen[i] = not (usable[i] and habit.watched)
                    findings[row, i].blame = 0
                if chosen[i]:
                    continue
                size, blame = state.score, state.blame * BLAME_KEPT
                if age > 2 and not np.isnan(state.last):
                    blame += (errors[i] * habit.forecast) ** 2
                for t in range(TRACKS if age > SETTLING_ROWS else 2):
                    track, limit = tracks[slot, i, t], limits[slot, i, t]
                    away = (unrelated[i] if t % 2 else now[i]) - track.baseline
                    size = max(size, abs(away) * limit.row)
                    blame += (away * limit.row) ** 2 + (track.short * limit.short) ** 2
                findings[row, i].blame = blame
                if size >= CALM and blame > most:
                    suspect, most = i, blame
            if suspect < 0:
                break
            chosen[suspect] = 1
            t = RELATION + (habits[slot, suspect].shown & QUICK_LEVEL)
            if abs(tracks[slot, suspect, t].long) * limits[slot, suspect, t].long < CALM:
                t = RELATION if abs(tracks[slot, suspect, RELATION].anchor) > ZERO else t
            repair = unrelated[suspect] - tracks[slot, suspect, t].baseline
            for i in range(count):
                if i != suspect and usable[i]:
                    if not chosen[i]:
                        unrelated[i] += relations[slot, i, suspect] * repair
                    passed_on, lasting = ZERO, ZERO
                    for j in range(suspect, forecasts.shape[2], count):
                        passed_on += forecasts[slot, i, j] * past[j]
                        lasting += forecasts[slot, i, j] * repair
                    errors[i] -= _clip(errors[i], max(abs(passed_on), abs(lasting)))

        # Where several sensors have left their levels, the relations say nothing.
        moved = 0
        for i in range(count if uneasy else 0):
            track, limit = tracks[slot, i, LEVEL], limits[slot, i, LEVEL]
            size = max(abs(now[i] - track.baseline) * limit.row, abs(track.short) * limit.short)
            chosen[i] = size >= ONE and usable[i] > 0 and habits[slot, i].watched > 0
            moved += chosen[i] > 0
        for i in range(count if moved > 1 else 0):
            if not chosen[i]:
                errors[i], findings[row, i].blame = 0, 0

        # 4. Score each track row by row and through its averages.
        asset.uneasy = 0
        for i in range(count):
            state, habit, finding = sensors[slot, i], habits[slot, i], findings[row, i]
            judged = usable[i] > 0 and habit.watched > 0
            weight = ONE if judged else ZERO
            score, news, jolt, view, recovering = ZERO, ZERO, ZERO, 0, False
            for t in range(TRACKS):
                track, limit = tracks[slot, i, t], limits[slot, i, t]
                raw = unrelated[i] if t % 2 else now[i]
                quick = t >= QUICK_LEVEL
                if t % 2 and moved > 1:
                    track.short = track.long = finding.residuals[t] = 0
                    track.worst = tracks[slot, i, LEVEL].worst
                    continue
                if quick and age <= SETTLING_ROWS and track.anchor == ZERO and usable[i]:
                    track.learning += (raw - track.learning) / f32(age)
                    track.baseline = track.staged = track.learning
                    track.short = track.long = finding.residuals[t] = 0
                    continue
                away = abs(raw - track.baseline)
                if quick and away * limit.short > WINDUP and abs(raw - track.home) < SLACK * away:
                    track.baseline = track.staged = track.learning = track.home
                    track.home = np.nan
                residual = (raw - track.baseline) * weight
                clipped = ZERO if suppressed[row] else _clip(residual, limit.clip)
                track.short += SHORT_GAIN * (clipped - track.short)
                track.long += LONG_GAIN * (clipped - track.long)
                finding.residuals[t] = residual
                alone = abs(residual) * limit.row
                size = max(alone, abs(track.short) * limit.short, abs(track.long) * limit.long)
                if size < CALM:
                    track.anchor = track.news = 0
                    news = max(news, size)
                else:
                    # A machine seldom settles exactly where it was before a gross fault.
                    track.worst = max(track.worst, abs(track.anchor))
                    if (
                        max(abs(residual), abs(track.short), ONE / limit.short)
                        < RECOVERED * track.worst
                    ):
                        recovering = True
                        track.home = track.baseline if np.isnan(track.home) else track.home
                        track.baseline += SHORT_GAIN * residual
                        if not quick:
                            track.baseline = _clip(track.baseline, limit.reach)
                        track.staged = track.learning = track.baseline
                        track.long += SHORT_GAIN * (clipped - track.long)
                    elif not quick and (track.home - track.baseline) * residual > 0:
                        # And it may take its time: the rest of the way home is no fault either.
                        way = abs(track.home - track.baseline)
                        track.baseline += _clip(SHORT_GAIN * residual, way)
                        track.staged = track.learning = track.baseline
                        track.home = track.home if way * limit.long > SLACK else np.nan
                    borne = abs(residual) + SLACK / limit.row
                    track.short = _clip(track.short, max(WINDUP / limit.short, borne))
                    borne = abs(track.short) + SLACK / limit.short
                    track.long = _clip(track.long, max(WINDUP / limit.long, borne))
                    short, long = abs(track.short) * limit.short, abs(track.long) * limit.long
                    size = max(alone, short, long)
                    if size > score:
                        view = t * VIEWS + (ROW if size == alone else SHORT + (long > short))
                    recent = _clip(residual - track.anchor, abs(residual))
                    track.news += SHORT_GAIN * (_clip(recent, limit.clip) - track.news)
                    news = max(news, abs(recent) * limit.row, abs(track.news) * limit.short)
                    track.anchor += ANCHOR_GAIN * (residual - track.anchor)
                    # A slow baseline that a fault has dragged along lets go when the fault ends.
                    back = track.baseline - limit.start
                    if not quick and size >= ONE and abs(back + track.anchor) * limit.long < SLACK:
                        track.baseline = limit.start
                        track.anchor += back
                    if t % 2 == 0:
                        jolt = max(jolt, alone)
                score = max(score, size)

                # A quick baseline is held through a step, and gives way as fast as it can wander.
                if quick and size >= ONE and (np.isnan(track.home) or state.score < ONE):
                    track.home = track.baseline
                held = quick and size >= ONE and max(abs(residual), abs(track.short)) >= limit.hold
                slow = tracks[slot, i, t % 2].baseline
                if held and abs(raw - slow) > max(abs(track.baseline - slow), limit.hold):
                    track.baseline += _clip(raw - track.baseline, limit.reach)
                    track.staged = track.learning = track.baseline
                elif quick and not suppressed[row]:
                    track.learning += QUICK_GAIN * (raw - track.learning)
                    if age % QUICK_COMMIT_ROWS == 0:
                        track.baseline, track.staged = track.staged, track.learning

            # 5. The forecast, and the size of its errors.
            error = errors[i] * weight if age > 2 and not np.isnan(state.last) else ZERO
            alone = abs(error) * habit.forecast
            counted = ZERO if suppressed[row] else error
            bias = _clip(counted * habit.bias_gain, ERROR_CLIP) if score < ONE else ZERO
            bias = state.bias + LONG_GAIN * (bias - state.bias)
            spread = min((abs(counted) - habit.spread) * habit.spread_gain, ERROR_CLIP)
            spread = spread if score < ONE else min(spread, WINDUP)
            spread = state.spread + SPREAD_GAIN * (spread - state.spread)
            state.bias, state.spread = _clip(bias, WINDUP), min(spread, SPREAD_WINDUP)
            size = max(alone, abs(bias), spread)
            if score < ONE:  # or else the forecast only repeats what a track has shown
                news = max(news, size)
                if size > max(score, CALM):
                    view = ROW if size == alone else SPREAD if size == spread else LONG
                    view += FORECAST * VIEWS
                score = max(score, size)

            shown = view // VIEWS if score >= CALM and view < FORECAST * VIEWS else habit.shown
            shown -= shown % 2 if moved > 1 else 0
            finding.residuals[FORECAST] = error
            finding.score = score if judged else np.nan
            finding.news, finding.jolt, finding.view = min(news, score), jolt * habit.jolt, view
            finding.expected = usual[i] + now[i] - finding.residuals[shown]
            finding.band = ONE / limits[slot, i, shown].row
            if not uneasy:
                finding.blame = score * score
            level = tracks[slot, i, QUICK_LEVEL if habit.wanders else LEVEL].baseline
            steady[row, i] = usual[i] + now[i] - level
            asset.uneasy |= score >= CALM

            # 6. One wild row is kept out of the next forecast. A second one is believed.
            wild = alone >= CALM
            lag = fast[i] - errors[i] if wild and not state.surprised else fast[i]
            state.lag2 = lag if age == 1 or (wild and state.surprised) else state.lag1
            state.lag1, state.surprised = lag, wild
            state.now, state.blame = now[i], finding.blame
            if usable[i]:
                if scaled[row, i] != state.last:
                    state.score_at_change = score
                state.score = score
            state.last = scaled[row, i] if usable[i] else np.nan

            # 7. Delayed commit of the slow baselines.
            calm = score < CALM and not (suppressed[row] or asset.held or age == 1)
            state.calm_rows = state.calm_rows + (usable[i] > 0) if calm else 0
            if recovering:
                state.offset += SHORT_GAIN * _clip(error, SLACK / habit.forecast)
            elif spread >= CALM and error * state.offset < 0:  # it may be the offset that is wrong
                state.offset += SHORT_GAIN * _clip(error, abs(state.offset))
            elif calm:
                state.offset += limits[slot, i, RELATION].follow * error
            for t in range(QUICK_LEVEL):
                track = tracks[slot, i, t]
                if not calm:
                    track.staged = track.learning = track.baseline
                elif usable[i] and not (t and moved > 1):
                    raw = unrelated[i] if t else now[i]
                    track.learning += limits[slot, i, t].follow * (raw - track.learning)
                    if state.calm_rows == COMMIT_ROWS:
                        track.learning = _clip(track.learning, limits[slot, i, t].reach)
                        track.baseline, track.staged = track.staged, track.learning
                        track.worst = tracks[slot, i, t + QUICK_LEVEL].worst = 0
            state.calm_rows %= COMMIT_ROWS
