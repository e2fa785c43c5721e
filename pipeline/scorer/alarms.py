"""When alerts open, change and resolve: delays, hysteresis, severity and chatter."""

import numpy as np
from numba import njit

from millwatch.pipeline.detectors.residual.scoring import RELATION, RESIDUALS
from millwatch.pipeline.instruments import REPEATING, STUCK
from millwatch.pipeline.rows import REQUIRE, SUPPRESS
from millwatch.pipeline.stacks import record

ANOMALY, SENSOR = range(2)
OPENED, UPDATED, RESOLVED = range(3)

# An alert opens when 3 of the last 8 rows are over the threshold, so one bad sample is no fault.
# It opens at once when a single row jolts two sensors.
ON_ROWS, ON_SPAN = 3, 8
OFF_SCORE = 0.8  # an open alert counts rows under this score
OFF_ROWS = 3  # and resolves after so many in a row
# Noise, and a fault that creeps through the threshold, would chatter. So an alert that swings both
# ways or stays MARGINAL takes longer to resolve, and reopening soon at least doubles the delay.
MARGINAL, MARGINAL_OFF_ROWS = 2.0, 16
CLEAR_SCORE = 0.55  # rows with its lead under this run a long delay down four times as fast
CHATTER_ROWS, MARGINAL_CHATTER_ROWS = 30, 300
LONGEST_OFF_ROWS = 192
GRACE_ROWS = 32  # after a start or a new model, averages need this long to show an open fault again
UPDATE_ROWS = 16  # before the first update; the wait doubles, up to SETTLED_ROWS
GROWTH = 1.6  # a sensor already named must grow by this factor to be reported again
MAJOR, CRITICAL = 3.0, 10.0  # sizes, in thresholds
PERSISTENT_ROWS = 300  # an alert this old is one step more severe
SETTLED_ROWS = 64  # a sensor with no news for so long is reported again when it has some
BAD_ROWS, GOOD_ROWS = 5, 10  # the on and off delays of a sensor alert

ALARM = record(
    began="i8",  # when the score last rose through OFF_SCORE
    started_at="i8",
    sensor_started_at="i8",
    open="i4",
    over="i4",  # rows in a row over the threshold
    recent="i4",  # a bit for each of the last ON_SPAN rows that was over it
    under="i4",
    age="i4",  # rows since it opened, or since it resolved
    off_rows="i4",
    decisive="i4",  # it has been more than MARGINAL
    creeping="i4",  # the one before never was
    grace="i4",
    since_report="i4",
    wait="i4",
    lead="i4",
    severity="i4",
    size="f4",  # the least of the rows that are over the threshold
    window_peak="f4",
    sensor_open="i4",
)
SUSPECT = record(
    since="i8",  # when its trouble began
    reported="f4",  # its size at the last report
    over="i4",
    settled="i4",  # rows without news
    bad="i4",
    good="i4",
    trouble="i4",  # as reported in the open sensor alert
)
EVENT = record(
    row="i8", kind="i8", state="i8", severity="i8", started_at="i8", lead="i8", window_peak="f8"
)


@njit(cache=True, inline="always")
def _note(event: np.void, row: int, kind: int, state: int, severity: int, start: int) -> None:
    event["row"], event["kind"], event["state"] = row, kind, state
    event["severity"], event["started_at"] = severity, start


@njit(cache=True)
def watch_anomalies(
    alarms: np.ndarray,  # (slots,) ALARM
    suspects: np.ndarray,  # (slots, sensors) SUSPECT
    extents: np.ndarray,  # (slots, sensors) EXTENT, of the present excursion
    slots: np.ndarray,
    time: np.ndarray,
    fresh: np.ndarray,
    rule: np.ndarray,
    fused: np.ndarray,
    windows: np.ndarray,
    findings: np.ndarray,
    trouble: np.ndarray,
    grace_rows: int,
    events: np.ndarray,  # room for one a row
    ended: np.ndarray,  # (rows, sensors) EXTENT: filled beside each event that resolves
) -> tuple[np.ndarray, int]:
    """Whether each row is in an alert, and how many events there were."""
    alerting, found = np.zeros(len(slots), np.bool_), 0
    count = extents.shape[1]
    for row in range(len(slots)):
        slot = slots[row]
        alarm, score = alarms[slot], fused[row]
        if fresh[row]:
            alarm.over, alarm.recent, alarm.under, alarm.grace = 0, 0, 0, grace_rows
        alarm.grace = max(alarm.grace - 1, 0)
        alarm.age = min(alarm.age + 1, 2**30)
        required = rule[row] == REQUIRE
        if required:
            score = max(score, 1.0) if score == score else 1.0
        elif rule[row] == SUPPRESS:
            score, alarm.grace = 0.0, 0
        alerting[row] = alarm.open
        if np.isnan(score):
            continue
        alarm.recent = (2 * alarm.recent + (score >= 1)) % 2**ON_SPAN
        if not alarm.open and score < OFF_SCORE and not alarm.recent:
            alarm.began, alarm.over = 0, 0
            continue

        # An excursion: note what each sensor does in it, in case it is marked normal.
        first = not alarm.open and alarm.began == 0
        if first:
            alarm.began, alarm.window_peak = time[row], 0.0
        alarm.window_peak = max(alarm.window_peak, windows[row])
        size, lead, grown, jolted = windows[row], 0, -1, 0
        for i in range(count):
            extent, suspect = extents[slot, i], suspects[slot, i]
            if first:
                extent.peak, suspect.reported, suspect.over, suspect.settled = 0.0, 0.0, 0, 0
                for c in range(RESIDUALS):
                    extent.low[c], extent.high[c] = 0.0, 0.0
            if np.isnan(findings[row, i].score):
                continue
            for c in range(RESIDUALS):
                extent.low[c] = min(extent.low[c], findings[row, i].residuals[c])
                extent.high[c] = max(extent.high[c], findings[row, i].residuals[c])
            extent.peak = max(extent.peak, findings[row, i].score)
            size = max(size, findings[row, i].score)
            if findings[row, i].blame > findings[row, lead].blame:
                lead = i
            jolted += findings[row, i].jolt >= 1
            larger = findings[row, i].score >= max(1.0, GROWTH * suspect.reported)
            if suspect.settled >= SETTLED_ROWS:
                larger |= findings[row, i].news >= 1
            else:
                suspect.settled = suspect.settled + 1 if findings[row, i].news < OFF_SCORE else 0
            suspect.over = suspect.over + 1 if larger else 0
            if suspect.over >= ON_ROWS and (
                grown < 0 or findings[row, i].blame > findings[row, grown].blame
            ):
                grown = i
        alarm.size = min(alarm.size, size) if alarm.over % ON_ROWS else size
        alarm.over = alarm.over % 2**30 + 1 if score >= 1 else 0
        severity = alarm.severity if alarm.open else 0
        if alarm.over and alarm.over % ON_ROWS == 0:
            persistent = alarm.open and alarm.age >= PERSISTENT_ROWS
            steps = int(alarm.size >= MAJOR) + int(alarm.size >= CRITICAL) + int(persistent)
            severity = max(severity, min(steps, 2))

        state = -1
        if not alarm.open:
            over = 0
            for back in range(ON_SPAN):
                over += alarm.recent >> back & 1
            if required or (alarm.over and (over >= ON_ROWS or jolted > 1)):
                soon = CHATTER_ROWS if alarm.decisive else MARGINAL_CHATTER_ROWS
                chatters = alarm.off_rows > 0 and alarm.age <= soon + 2 * alarm.off_rows
                longer = alarm.off_rows + max(alarm.off_rows, min(alarm.age, CHATTER_ROWS))
                alarm.off_rows = min(longer, LONGEST_OFF_ROWS) if chatters else OFF_ROWS
                alarm.creeping, alarm.decisive = not alarm.decisive, required
                alarm.open, alarm.started_at, alarm.age, alarm.under = 1, alarm.began, 0, 0
                alarm.lead = lead if findings[row, lead].score >= OFF_SCORE else -1
                alarm.grace, state = 0, OPENED
        else:
            # While the sensor that showed the fault cannot be read, nothing says that it is over.
            # One that froze while it was normal is the sensor alert's business.
            unseen = alarm.lead >= 0 and np.isnan(findings[row, alarm.lead].score)
            frozen = unseen and REPEATING <= trouble[row, alarm.lead] <= STUCK
            unseen &= rule[row] != SUPPRESS and not frozen
            clear = alarm.lead >= 0 and findings[row, alarm.lead].score < CLEAR_SCORE
            step = 4 if clear and alarm.off_rows >= MARGINAL_OFF_ROWS else 1
            alarm.under = alarm.under + step if score < OFF_SCORE and not unseen else 0
            alarm.since_report = min(alarm.since_report + 1, 2**30)
            if alarm.under == alarm.off_rows:
                extent = extents[slot, max(alarm.lead, 0)]
                low, high = -extent.low[RELATION], extent.high[RELATION]
                noisy = alarm.age > CHATTER_ROWS and 2 * min(low, high) > max(low, high)
                noisy |= alarm.lead < 0  # a window detector's score changes only once a stride
                if not alarm.decisive or (noisy and alarm.lead >= 0 and rule[row] != SUPPRESS):
                    alarm.off_rows = max(alarm.off_rows, MARGINAL_OFF_ROWS * (1 + noisy))
            if alarm.under >= alarm.off_rows and not alarm.grace:
                alarm.open, alarm.began, alarm.recent, alarm.age, state = 0, 0, 0, 0, RESOLVED
                for i in range(count):
                    ended[found, i] = extents[slot, i]
            elif alarm.since_report >= alarm.wait and (grown >= 0 or severity > alarm.severity):
                state = UPDATED
            elif alarm.since_report < alarm.wait:
                for i in range(count):  # what was reported is still unfolding
                    if suspects[slot, i].reported >= 1:
                        suspects[slot, i].reported = extents[slot, i].peak
        if alarm.open and not alarm.decisive and (size >= MARGINAL or rule[row] == SUPPRESS):
            alarm.decisive, alarm.off_rows = 1, OFF_ROWS if alarm.creeping else alarm.off_rows
        if state >= 0:
            # What comes after a lull, or late in a new sensor, is a second fault: it leads.
            second = alarm.since_report > alarm.wait + UPDATE_ROWS
            second |= (
                grown >= 0 and alarm.age > PERSISTENT_ROWS and not suspects[slot, grown].reported
            )
            alarm.wait = UPDATE_ROWS if state == OPENED else min(2 * alarm.wait, SETTLED_ROWS)
            alarm.severity, alarm.since_report = severity, 0
            _note(events[found], row, ANOMALY, state, severity, alarm.started_at)
            events[found].lead = grown if state == UPDATED and second else alarm.lead
            events[found].window_peak = alarm.window_peak
            found += 1
            for i in range(count):
                if findings[row, i].score >= 1:
                    suspects[slot, i].reported, suspects[slot, i].settled = extents[slot, i].peak, 0
        alerting[row] = alarm.open
    return alerting, found


@njit(cache=True)
def watch_sensors(
    alarms: np.ndarray,
    suspects: np.ndarray,
    slots: np.ndarray,
    time: np.ndarray,
    trouble: np.ndarray,
    events: np.ndarray,  # room for one a row
    named: np.ndarray,  # (rows, sensors): filled beside each event with the troubles it reports
) -> int:
    """One alert covers all of an asset's unusable sensors, and is updated as they change."""
    found, count = 0, trouble.shape[1]
    for row in range(len(slots)):
        slot = slots[row]
        alarm = alarms[slot]
        changed, troubled, lead = False, 0, -1
        for i in range(count):
            suspect = suspects[slot, i]
            if trouble[row, i] and (suspect.since == 0 or (suspect.good and not suspect.trouble)):
                suspect.since = time[row]
            if trouble[row, i] >= STUCK:
                suspect.bad, suspect.good = min(suspect.bad + 1, BAD_ROWS), 0
                if suspect.bad == BAD_ROWS and not suspect.trouble:
                    suspect.trouble, changed, lead = trouble[row, i], True, i
            elif trouble[row, i]:
                suspect.good = 0
            else:
                suspect.bad, suspect.good = 0, min(suspect.good + 1, GOOD_ROWS)
                if suspect.good == GOOD_ROWS and suspect.trouble:
                    suspect.trouble, changed = -suspect.trouble, True
            troubled += suspect.trouble > 0
        if not changed:
            continue
        state = (UPDATED if troubled else RESOLVED) if alarm.sensor_open else OPENED
        if state == OPENED:
            alarm.sensor_started_at = suspects[slot, lead].since
        alarm.sensor_open = troubled > 0
        _note(events[found], row, SENSOR, state, int(2 * troubled > count), alarm.sensor_started_at)
        events[found].lead = lead
        for i in range(count):
            suspect = suspects[slot, i]
            named[found, i] = max(suspect.trouble, 0) if troubled else -suspect.trouble
            suspect.trouble = max(suspect.trouble, 0)
        found += 1
    return found
