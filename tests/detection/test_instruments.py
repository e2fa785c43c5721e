"""Tags that are not plain measurements, and readings that cannot be believed."""

import numpy as np
import pytest

from tests.detection import plants
from tests.detection.plants import NOISE, first_sensor, watch

HISTORY, ROWS = 3000, 4500


def with_tag(column, kind="steady"):
    return np.column_stack([plants.machine(kind, ROWS), column])


@pytest.mark.parametrize("kind", ["steady", "wandering", "modes"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [(None, "is stuck"), (np.nan, "has bad quality"), (-9999, "sends a placeholder value")],
)
def test_a_bad_instrument_is_a_sensor_alert_and_the_others_are_still_watched(kind, value, cause):
    values = plants.machine(kind, ROWS)
    values[3500:4200, 1] = values[3499, 1] if value is None else value
    values[3900:4000, 2] += 10 * NOISE
    seen = watch(values, HISTORY)
    opened, resolved = seen.steps("sensor")
    assert (first_sensor(opened), opened.cause) == ("b", cause)
    assert opened.row < 540 and 1200 < resolved.row < 1220
    assert [(s.state, first_sensor(s)) for s in seen.steps()] == [
        ("opened", "c"),
        ("resolved", "c"),
    ]
    assert 900 <= seen.steps()[0].row < 910


def test_placeholders_and_gaps_in_the_history_are_not_learnt():
    values = plants.machine("swinging", ROWS)
    values[100:110, 0], values[900:1400, 1] = 32767, np.nan
    values[4000:, 0] += 8 * NOISE
    (opened,) = watch(values, HISTORY).steps()
    assert opened.row >= 1000 and first_sensor(opened) == "a"


def test_a_row_with_no_usable_value_has_no_score():
    values = plants.machine("steady", ROWS)
    values[3100] = np.nan
    assert np.flatnonzero(np.isnan(watch(values, HISTORY).score)).tolist() == [100]


@pytest.mark.parametrize(("moved", "alerts"), [(4.3, 0), (4.1, 0), (5.0, 1)])
def test_a_constant_may_move_by_one_step(moved, alerts):
    seen = watch(with_tag(np.where(np.arange(ROWS) < 3500, 4.2, moved)), HISTORY)
    assert [first_sensor(step) for step in seen.steps()] == ["f"] * alerts
    assert not seen.steps("sensor")
    assert np.abs(seen.expected[:, :5] - plants.LEVELS).max() < NOISE


def test_a_tag_that_mostly_stands_still_may_move_by_one_step():
    column = np.full(ROWS, 21.5)
    column[[40, 900]], column[3500:] = 22.0, 22.0
    assert not watch(with_tag(column), HISTORY).transitions


def test_a_tag_that_comes_rounded_is_not_stuck_or_abnormal():
    column = 2.98 + 0.004 * plants.swings(np.random.default_rng(0), ROWS, 20)
    column[HISTORY:] = column[HISTORY:].round(2)
    assert not watch(with_tag(column), HISTORY).transitions


def test_a_counter_is_watched_by_its_rise_and_may_wrap():
    rises = np.random.default_rng(0).normal(10, 1, ROWS)
    rises[4200:] += 8
    seen = watch(with_tag(np.cumsum(rises) % 35_000), HISTORY)
    (opened,) = seen.steps()
    assert opened.row >= 1200 and first_sensor(opened) == "f"


def test_a_counter_that_rested_through_the_history_may_start():
    column = 3_206_123 + 60 * np.maximum(np.arange(ROWS) - 3500, 0)
    assert not watch(with_tag(column), HISTORY).transitions


def test_an_on_off_tag_explains_its_sensor_and_is_never_the_anomaly():
    on = (np.cumsum(np.random.default_rng(0).random(ROWS) < 0.01) % 2).astype(float)
    values = with_tag(on)
    values[:, 0] += 10 * on
    values[4000:, 0] += 10 * (1 - 2 * on[4000:])  # a usual value, for the other state
    opened = watch(values, HISTORY).steps()[0]
    assert 1000 <= opened.row < 1010 and [sensor.name for sensor in opened.sensors] == ["a"]
