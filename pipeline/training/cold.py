"""Profiles for assets that `fit` never saw, learnt in the worker: quick, and without torch."""

from millwatch.pipeline.detectors import RESIDUAL, window_detector
from millwatch.pipeline.detectors.window import Arrays
from millwatch.pipeline.model import MachineClass
from millwatch.pipeline.rows import History
from millwatch.pipeline.training import equipping
from millwatch.pipeline.training.profiles import Study, plan_for, study
from millwatch.schemas.settings import Settings


def cold_start(history: History, settings: Settings) -> tuple[MachineClass, Arrays]:
    """A class of its own: the torch-free detectors that the settings name, or else `residual`."""
    found = study(history, settings, settings.timezone)
    names = [
        name
        for name in dict.fromkeys(settings.detection.detectors)
        if name == RESIDUAL or not window_detector(name).needs_torch
    ]
    plan = plan_for([found], settings)
    weights = {
        name: equipping.train(name, plan, [found.series], None).weights
        for name in names
        if name != RESIDUAL
    }
    machine = MachineClass(plan, settings.timezone, tuple(names) or (RESIDUAL,), weights)
    return machine, _equipped(machine, found, settings)


def enrol(machine: MachineClass, history: History, settings: Settings) -> Arrays:
    """A new member of a class: the class's networks, with its own scaling, banks and limits."""
    found = study(history.with_sensors(machine.sensors), settings, machine.timezone)
    return _equipped(machine, found, settings)


def _equipped(machine: MachineClass, found: Study, settings: Settings) -> Arrays:
    for name, weights in machine.weights.items():
        detector = window_detector(name)(machine.plan, weights)
        equipment = equipping.equip(detector, found, len(machine.weights), settings)
        found.profile |= equipment.arrays
    return found.profile
