"""Can a reading be believed? Finds bad, placeholder and stuck values, and scales the rest."""

import numpy as np
from numba import njit

from millwatch.pipeline.stacks import record

# What a tag is. A switch helps to predict the others, and its own state is never an anomaly.
MEASUREMENT, SWITCH, COUNTER, CONSTANT, UNUSED = range(5)

# What is wrong with a reading. REPEATING is too early to call stuck, and too odd to trust.
SOUND, REPEATING, STUCK, BAD, PLACEHOLDER = range(5)
CAUSES = {STUCK: "is stuck", BAD: "has bad quality", PLACEHOLDER: "sends a placeholder value"}

# What controllers, loggers and displays write for "no value": rows of nines or eights, and the
# ends of the integer types. They count only far from the history, and with either sign.
PLACEHOLDERS = np.array(
    [
        *(99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999),
        *(88.8, 888.8, 8888, 3276.7, 3276.8, 6553.5, 32767, 32768, 65535),
        *(2**31 - 1, 2**31, 2**32 - 1),
    ]
)
HUGE = 1e30  # the largest 32-bit float, and its like
FARTHEST = 1e6  # scaled values stop here, so that their squares stay finite in 32 bits

INSTRUMENT = record(
    center="f8",
    scale="f8",
    low="f8",  # placeholders count only outside low..high
    high="f8",
    resolution="f8",  # of a constant, in its units
    trusted_run="f8",  # equal readings in a row; infinite where the history often stands still
    stuck_run="f8",
    rest="f8",  # a value at which it may stand for ever, such as no flow; or NaN
    rounding="f8",  # a last digit, coarser than the history's, that would hide its changes; or NaN
    kind="i8",
)
READING = record(last="f8", run="i4", gap="i4")


@njit(cache=True)
def is_placeholder(value: float) -> bool:
    size = abs(value)
    for known in PLACEHOLDERS:
        if abs(size - known) <= 1e-7 * known:  # as near as a 32-bit float comes
            return True
    return size >= HUGE


@njit(cache=True)
def read_instruments(
    instruments: np.ndarray,  # (slots, sensors) INSTRUMENT
    readings: np.ndarray,  # (slots, sensors) READING
    slots: np.ndarray,
    values: np.ndarray,
    fresh: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scaled values (NaN if unusable), each one's trouble, and the rows that have no value."""
    scaled = np.empty(values.shape, np.float32)
    trouble = np.zeros(values.shape, np.uint8)
    blind = np.ones(len(slots), np.bool_)
    for row in range(len(slots)):
        for sensor in range(values.shape[1]):
            instrument, reading = instruments[slots[row], sensor], readings[slots[row], sensor]
            value = values[row, sensor]
            scaled[row, sensor] = np.nan
            if instrument.kind == UNUSED:
                continue
            if fresh[row] and instrument.kind == COUNTER:
                reading.last = np.nan
            usual = instrument.low <= value <= instrument.high
            if not usual and (np.isnan(value) or is_placeholder(value)):
                trouble[row, sensor] = BAD if np.isnan(value) else PLACEHOLDER
                reading.gap += 1
                continue
            blind[row] = False

            reading.run = min(reading.run + 1, 2**30) if value == reading.last else 1
            if reading.run > instrument.trusted_run and value != instrument.rest:
                stuck = reading.run > instrument.stuck_run
                digits = value / instrument.rounding
                if not abs(digits - np.rint(digits)) < 1e-6:
                    trouble[row, sensor] = STUCK if stuck else REPEATING

            change = value - instrument.center
            if instrument.kind == COUNTER:
                rate = (value - reading.last) / (reading.gap + 1)
                change = rate - instrument.center if rate >= 0 else np.nan  # a reset or a wrap
            elif instrument.kind == CONSTANT and abs(change) <= 1.5 * instrument.resolution:
                change = 0.0
            if not np.isnan(change):
                scaled[row, sensor] = min(max(change / instrument.scale, -FARTHEST), FARTHEST)
            reading.last, reading.gap = value, 0
    return scaled, trouble, blind


@njit(cache=True)
def in_units(
    instruments: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    scaled: np.ndarray,
    findings: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Expected values and their bands, from scaled units back to the sensors' own."""
    middles, widths = np.empty(values.shape), np.empty(values.shape)
    for row in range(len(slots)):
        for sensor in range(values.shape[1]):
            instrument = instruments[slots[row], sensor]
            middle = instrument.center + instrument.scale * findings[row, sensor].expected
            width = instrument.scale * findings[row, sensor].band
            if instrument.kind == COUNTER:
                rise = instrument.center + instrument.scale * scaled[row, sensor]
                middle += values[row, sensor] - rise
            elif instrument.kind == CONSTANT:
                middle, width = instrument.center, 1.5 * instrument.resolution
            elif instrument.kind != MEASUREMENT:
                middle, width = np.nan, np.nan
            middles[row, sensor], widths[row, sensor] = middle, width
    return middles, widths
