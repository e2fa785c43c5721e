"""Profiles for assets that `fit` never saw, learnt in the worker: quick, and without torch."""

import dataclasses

import numpy as np

from millwatch.pipeline.detectors import RESIDUAL, window_detector
from millwatch.pipeline.detectors.window import Arrays, Plan
from millwatch.pipeline.model import MachineClass
from millwatch.pipeline.rows import History
from millwatch.pipeline.training.profiles import equip, study
from millwatch.schemas.settings import Settings


def cold_start(history: History, settings: Settings) -> tuple[MachineClass, Arrays]:
    machine = MachineClass(
        Plan(history.sensors, history.step, None), settings.timezone, (RESIDUAL,)
    )
    return machine, enrol(machine, history, settings)


def enrol(machine: MachineClass, history: History, settings: Settings) -> Arrays:
    """A new member of a class: the class's networks, with its own scaling, banks and limits."""
    values = np.full((len(history.time), len(machine.sensors)), np.nan)
    for place, name in enumerate(machine.sensors):
        if name in history.sensors:
            values[:, place] = history.values[:, history.sensors.index(name)]
    history = dataclasses.replace(history, sensors=machine.sensors, values=values)
    found = study(history, settings, machine.timezone)
    for name, weights in machine.weights.items():
        found.profile |= equip(window_detector(name)(machine.plan, weights), found.series)
    return found.profile
