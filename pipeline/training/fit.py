"""Trains a model on a fleet's history."""

from collections.abc import Callable

import numpy as np

from millwatch.pipeline.detectors import RESIDUAL, window_detector
from millwatch.pipeline.detectors.window import Plan
from millwatch.pipeline.model import MachineClass, Model
from millwatch.pipeline.rows import History
from millwatch.pipeline.training.profiles import equip, part, study
from millwatch.schemas.errors import Refusal
from millwatch.schemas.settings import Settings


def fit(
    histories: list[History],
    settings: Settings,
    progress: Callable[[str, float], None] | None = None,
    start: Model | None = None,
) -> Model:
    groups: dict[tuple, list[History]] = {}
    for history in histories:
        if len(history.time) >= 12:
            groups.setdefault((history.sensors, history.step), []).append(history)
    if not groups:
        raise Refusal("the history is too short: an asset needs at least 12 rows while running")
    return Model([_fit_class(group, settings) for group in groups.values()])


def _fit_class(group: list[History], settings: Settings) -> MachineClass:
    studies = [study(history, settings, settings.timezone) for history in group]
    periods = [one.period for one in studies if one.period]
    period = float(np.median(periods)) if 2 * len(periods) > len(studies) else None
    plan = Plan(group[0].sensors, group[0].step, period, settings.detection.delta)
    names = tuple(settings.detection.detectors) or (RESIDUAL,)
    machine = MachineClass(plan, settings.timezone, names, units=group[0].units)
    fleet = [part(one.series, slice(int(0.7 * len(one.series.fresh)))) for one in studies]
    for name in names:
        if name != RESIDUAL:
            kind = window_detector(name)
            machine.weights[name] = kind.train(plan, fleet)
            detector = kind(plan, machine.weights[name])
            for one in studies:
                one.profile |= equip(detector, one.series)
    machine.profiles = {h.asset: one.profile for h, one in zip(group, studies, strict=True)}
    return machine
