"""The kernel that turns readings into rows on each asset's time grid.

An asset has one open cell, a step wide. Readings inside it, or before it, update the tags' held
values. Later ones wait in a list that is sorted by event time. The cell becomes a row when every
tag has reported or its wait is over, and the next cell is centred one step after it, so the grid
follows the source's own clock. Waits are measured in arrival time and end at exact instants, so
rows do not depend on how the input is cut into batches.
"""

import numpy as np
from numba import njit

from millwatch.schemas.limits import MAX_TAGS
from millwatch.schemas.times import SECOND

NEVER = -(2**62)
GAP_STEPS = 20  # a longer pause between rows is a gap, which no window bridges
MAX_WAITING = 8192  # readings per asset; beyond it the oldest cell closes without its wait
MAX_CELL_WAIT = 60 * SECOND  # tags of a slow asset come in a burst, not spread over the step
STEP_INTERVALS = 15  # intervals whose median is an unknown asset's step
STRAY_ROWS = 2  # so few rows after a leap ahead may be a bad timestamp, and can be taken back
RECENT_SAMPLES = 128  # how far back a repeat is told from a late reading

USED, LATE, TOO_MANY_TAGS = 0, 1, 2

GRID = np.dtype(
    [
        ("step", "i8"),  # 0 until known
        ("least_step", "i8"),  # the step of the fleet that this asset seems to belong to
        ("start", "i8"),  # the open cell is [start, end)
        ("end", "i8"),
        ("first", "i8"),  # event times of the readings in it
        ("last", "i8"),
        ("opened", "i8"),  # when the first of them arrived
        ("touched", "i8"),  # when a reading for the then open cell last arrived
        ("reported", "i8"),  # how many tags have a reading in it
        ("thinned", "i8"),  # 1 if a reading fell between the last row and this cell
        ("row", "i8"),  # time of the newest row
        ("before_leap", "i8"),  # time of the row before the last gap
        ("since_leap", "i8"),
        ("width", "i8"),  # columns in use
        ("seen", "i8"),  # those of them that the asset has ever sent
        ("measured", "i8"),
        ("measured_at", "i8"),
        ("intervals", "i8", STEP_INTERVALS),
        ("samples", "i8"),
        ("recent", "u4", RECENT_SAMPLES),
        ("waiting", "i8"),
        ("head", "i8"),  # of the waiting list; 0 ends a list
        ("finger", "i8"),  # the entry inserted last: the next usually belongs beside it
    ]
)
COLUMN = np.dtype([("tag", "i8"), ("time", "i8"), ("value", "f8"), ("seen", "?")], align=True)
ENTRY = np.dtype(
    [
        ("time", "i8"),
        ("arrival", "i8"),
        ("value", "f8"),
        ("column", "i2"),
        ("last", "?"),
        ("next", "i4"),
        ("previous", "i4"),
    ],
    align=True,
)
ROW = np.dtype(
    [("slot", "i8"), ("time", "i8"), ("step", "i8"), ("width", "i8"), ("fresh", "?")], align=True
)

Array = np.ndarray


@njit(cache=True)
def _hold(grid: np.void, column: np.void, time: int, arrival: int, value: float) -> None:
    """Take a reading that lies before the end of the open cell."""
    if time < column["time"]:
        return
    if time >= grid["start"]:
        if grid["reported"] == 0:
            grid["first"] = grid["last"] = time
            grid["opened"] = arrival
        grid["first"], grid["last"] = min(grid["first"], time), max(grid["last"], time)
        grid["opened"], grid["touched"] = (
            min(grid["opened"], arrival),
            max(grid["touched"], arrival),
        )
        if column["time"] < grid["start"]:
            grid["reported"] += 1
    elif time > grid["row"]:
        grid["thinned"] = 1
    measuring = grid["step"] == 0 and grid["measured"] < STEP_INTERVALS
    if measuring and NEVER < column["time"] < time and time != grid["measured_at"]:
        grid["intervals"][grid["measured"]] = time - column["time"]
        grid["measured"] += 1
        grid["measured_at"] = time
    column["time"], column["value"] = time, value


@njit(cache=True)
def _close(slot: int, grid: np.void, columns: Array, rows: Array, values: Array, n: int) -> int:
    """Write the open cell as row `n`, open the next one, and return the number of rows."""
    step, time, row = grid["step"], grid["last"], rows[n]
    leapt = step > 0 and grid["row"] > NEVER and time - grid["row"] > GAP_STEPS * step
    row["slot"], row["time"], row["step"], row["width"] = slot, time, step, grid["width"]
    row["fresh"] = leapt or grid["row"] == NEVER
    for j in range(values.shape[1]):
        values[n, j] = columns[j]["value"] if j < grid["width"] else np.nan
    if leapt and (grid["since_leap"] > STRAY_ROWS or grid["before_leap"] == NEVER):
        grid["before_leap"], grid["since_leap"] = grid["row"], 0
    grid["since_leap"] += 1
    if step == 0 and grid["measured"] == STEP_INTERVALS:
        step = np.sort(grid["intervals"])[STEP_INTERVALS // 2]
        step = grid["step"] = grid["least_step"] if grid["least_step"] > 0.8 * step else step
        grid["thinned"] = 0
    # A source faster than the step must not pull the grid along with it.
    start = grid["end"] if grid["thinned"] else (grid["first"] + time + step) // 2
    grid["start"] = max(start, time + 1)
    grid["end"] = grid["start"] + step
    grid["row"], grid["reported"], grid["thinned"] = time, 0, 0
    return n + 1


@njit(cache=True)
def enqueue(
    grid: np.void, pool: Array, time: int, arrival: int, value: float, column: int, last: bool
) -> None:
    """Put a reading in the asset's waiting list. Entry 0 of the pool heads the free list."""
    new = pool[0]["next"]
    pool[0]["next"] = pool[new]["next"]
    before = grid["finger"] if grid["finger"] else grid["head"]
    while before and pool[before]["time"] > time:
        before = pool[before]["previous"]
    after = pool[before]["next"] if before else grid["head"]
    while after and pool[after]["time"] <= time:
        before, after = after, pool[after]["next"]
    entry = pool[new]
    entry["time"], entry["arrival"], entry["value"] = time, arrival, value
    entry["column"], entry["last"], entry["previous"], entry["next"] = column, last, before, after
    if before:
        pool[before]["next"] = new
    else:
        grid["head"] = new
    if after:
        pool[after]["previous"] = new
    grid["finger"] = new
    grid["waiting"] += 1


@njit(cache=True)
def dequeue(grid: np.void, pool: Array) -> None:
    old = grid["head"]
    grid["head"] = pool[old]["next"]
    pool[grid["head"]]["previous"] = 0
    if grid["finger"] == old:
        grid["finger"] = 0
    pool[old]["next"], pool[0]["next"] = pool[0]["next"], old
    grid["waiting"] -= 1


@njit(cache=True)
def _drain(
    slot: int,
    grid: np.void,
    columns: Array,
    pool: Array,
    clock: int,
    lateness: int,
    rows: Array,
    values: Array,
    n: int,
) -> int:
    """Make every row that is complete or has waited long enough by `clock`.

    A negative `lateness` promises input in time order: a later reading then ends any wait.
    """
    while True:
        while grid["head"] and pool[grid["head"]]["time"] < grid["end"]:
            entry = pool[grid["head"]]
            _hold(grid, columns[entry["column"]], entry["time"], entry["arrival"], entry["value"])
            ends_sample = entry["last"]
            dequeue(grid, pool)
            if ends_sample and grid["reported"] >= grid["seen"]:
                break
        cell_wait = min(grid["step"], MAX_CELL_WAIT) + max(lateness, 1)
        overdue = False
        if grid["head"]:
            head = pool[grid["head"]]
            # While earlier rows still come, as in the burst after an outage, later ones wait.
            deadline = max(head["arrival"], grid["touched"]) + lateness
            far = grid["step"] > 0 and head["time"] - grid["end"] > GAP_STEPS * grid["step"]
            if far and lateness >= 0:  # perhaps a bad timestamp: see if the next row comes first
                deadline = max(deadline, grid["touched"] + cell_wait)
            first = grid["row"] == NEVER and not grid["reported"]
            if first and lateness < 0 and pool[grid["finger"]]["time"] == head["time"]:
                deadline = -NEVER  # which tags the asset has is not known yet
            overdue = clock >= deadline or grid["waiting"] > MAX_WAITING
        if grid["reported"]:
            complete = grid["reported"] >= grid["seen"]
            if not (complete or overdue or clock >= grid["opened"] + cell_wait):
                return n
            n = _close(slot, grid, columns, rows, values, n)
        elif overdue:
            grid["start"] = max(pool[grid["head"]]["time"] - grid["step"] // 2, grid["row"] + 1)
            grid["end"] = grid["start"] + max(grid["step"], 1)
            grid["thinned"] = 0
        else:
            return n


@njit(cache=True)
def _take_back_leap(grid: np.void, columns: Array, time: int) -> None:
    """The asset carries on from before its last gap, so the rows after the gap were strays."""
    before = grid["before_leap"]
    if grid["since_leap"] > STRAY_ROWS or not NEVER < before < time < (before + grid["row"]) // 2:
        return
    for j in range(grid["width"]):
        columns[j]["time"] = min(columns[j]["time"], before)
    grid["start"] = grid["end"] = before + 1
    grid["row"], grid["before_leap"], grid["reported"], grid["thinned"] = before, NEVER, 0, 0


@njit(cache=True)
def column_of(grid: np.void, columns: Array, tag: int, guess: int) -> int:
    """The tag's column, which is added if it is new. -1 if the asset has no room for it."""
    width = grid["width"]
    if guess < width and columns[guess]["tag"] == tag:
        return guess
    for j in range(width):
        if columns[j]["tag"] == tag:
            return j
    if width == MAX_TAGS:
        return -1
    new = columns[width]
    new["tag"], new["time"], new["value"], new["seen"] = tag, NEVER, np.nan, False
    grid["width"] += 1
    return width


@njit(cache=True)
def align(
    grids: Array,  # (slots,) GRID
    tables: Array,  # (slots, MAX_TAGS) COLUMN
    pool: Array,  # ENTRY, with a free entry for every value
    slots: Array,  # (samples,)
    times: Array,  # (samples,)
    arrivals: Array,  # (samples,)
    starts: Array,  # (samples + 1,) into `readings`
    readings: Array,
    first_tags: Array,  # (samples,) into `tags`
    tags: Array,  # a hash for each tag of each layout; 0 for one to ignore
    clocks: Array,  # (slots,): the arrival time to drain each slot to, or NEVER
    lateness: int,
    rows: Array,  # out: ROW
    values: Array,  # out: (rows, columns)
    fates: Array,  # out: (samples,)
) -> int:
    n = 0
    for i in range(len(slots)):
        slot, time, arrival = slots[i], times[i], arrivals[i]
        grid, columns = grids[slot], tables[slot]
        if grid["head"] or grid["reported"]:
            n = _drain(slot, grid, columns, pool, arrival, lateness, rows, values, n)
        if time < grid["row"]:
            _take_back_leap(grid, columns, time)
        count, late, queued = starts[i + 1] - starts[i], False, False
        for k in range(count):
            tag, value = tags[first_tags[i] + k], readings[starts[i] + k]
            if tag == 0:
                continue
            j = column_of(grid, columns, tag, k)
            if j < 0:
                fates[i] = TOO_MANY_TAGS
                continue
            if not columns[j]["seen"]:
                columns[j]["seen"] = True
                grid["seen"] += 1
            if time >= grid["end"]:
                enqueue(grid, pool, time, arrival, value, j, False)
                queued = True
            elif time < columns[j]["time"] and time <= grid["row"]:
                late = True
            else:
                _hold(grid, columns[j], time, arrival, value)
        if queued:
            pool[grid["finger"]]["last"] = True
        if count:
            mark = np.uint32(
                (((time ^ tags[first_tags[i]]) * 0x2545F4914F6CDD1D) >> 32) & 0xFFFFFFFF
            )
            if not late:
                grid["recent"][grid["samples"] % RECENT_SAMPLES] = mark
                grid["samples"] += 1
            elif not (grid["recent"] == mark).any():
                fates[i] = LATE
        n = _drain(slot, grid, columns, pool, arrival, lateness, rows, values, n)
    for slot in range(len(clocks)):
        grid = grids[slot]
        if clocks[slot] > NEVER and (grid["head"] or grid["reported"]):
            n = _drain(slot, grid, tables[slot], pool, clocks[slot], lateness, rows, values, n)
    return n
