"""One asset's profile: its tags, its cycle, its residual models, and its window detectors' banks."""

from dataclasses import dataclass

import numpy as np

from millwatch.pipeline import instruments
from millwatch.pipeline.detectors import RESIDUAL
from millwatch.pipeline.detectors.residual import fitting
from millwatch.pipeline.detectors.residual.watch import Residuals
from millwatch.pipeline.detectors.window import Arrays, Plan, Series, WindowDetector, Windows
from millwatch.pipeline.rows import History
from millwatch.pipeline.stacks import as_bytes, filed, section
from millwatch.pipeline.training import tags, thresholds
from millwatch.pipeline.training.period import find_cycle
from millwatch.schemas.settings import Settings


@dataclass
class Study:
    profile: Arrays
    series: Series
    period: float | None


def study(history: History, settings: Settings, timezone: str) -> Study:
    fresh = history.fresh.copy()
    fresh[0] = True
    found, steps = tags.survey(history.values, fresh)
    scaled = tags.scale(found, history.values, fresh)
    cycle = find_cycle(scaled, history.time, fresh, history.step, timezone)
    watched = ~np.isin(found["kind"], (instruments.SWITCH, instruments.UNUSED))
    noise = np.maximum(0.002 * np.abs(found["center"]) / found["scale"], 0.01)
    noise[found["kind"] == instruments.CONSTANT] = 0.05
    budget = thresholds.rows_per_alert(history.step, settings)
    residual = fitting.fit(
        scaled,
        cycle.level,
        cycle.phase,
        fresh,
        cycle.shape,
        noise,
        watched,
        lambda scores: thresholds.threshold(scores, budget),
    )
    profile = {
        "instruments": as_bytes(found),
        "cycle": as_bytes(cycle.record),
        "cycle_weights": cycle.weights,
        **filed(RESIDUAL, residual),
    }
    residuals = Residuals(Plan(history.sensors, history.step, None))
    residuals.put(0, section(profile, RESIDUAL))
    slots = np.zeros(len(scaled), np.int64)
    steady = residuals.score(
        slots, scaled, np.zeros(scaled.shape, np.uint8), cycle.phase, fresh, slots > 0
    ).steady
    return Study(profile, Series(steady, cycle.phase, fresh), cycle.rows)


def part(series: Series, rows: slice) -> Series:
    return Series(series.values[rows], series.phase[rows], series.fresh[rows])


def equip(detector: WindowDetector, series: Series) -> Arrays:
    from millwatch.pipeline.detectors.sampling import windows_of

    cut = int(0.7 * len(series.fresh))
    bank = detector.prepare(part(series, slice(cut)))
    windows: Windows = windows_of(
        part(series, slice(max(cut - detector.length, 0), None)), detector.length, 1000
    )
    totals = detector.score({k: v[None] for k, v in bank.items()}, windows).total
    usual = float(np.median(totals))
    limit = usual + 3 * max(totals.max() - usual, 1e-6)
    return {**filed(detector.name, bank), f"limits/{detector.name}": np.array([usual, limit])}
