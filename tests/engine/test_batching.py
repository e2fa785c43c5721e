"""However the input is cut, restarted or repeated, the output is the same."""

import random
from itertools import pairwise

import pytest

from millwatch.schemas import commands as c
from millwatch.schemas.times import SECOND
from tests.engine.rig import T0, Rig, model, pump, singly


def story():
    """A fitted pump with a fault, a gap and a stop, one that sends singly, and a newcomer."""
    first = (
        pump(0, 100, Run=1)
        + pump(100, 200, Run=1, vib=2)
        + pump(400, 450, Run=0)
        + pump(450, 700, Run=1)
    )
    second = singly(pump(0, 300, "P2") + pump(300, 400, "P2", flow=30) + pump(400, 700, "P2"))
    third = pump(0, 600, "P3") + pump(600, 700, "P3", amps=9)
    chance = random.Random(0)
    timed = [((s.time - T0) / SECOND + chance.uniform(0, 3), s) for s in first + second + third]
    return sorted(timed, key=lambda pair: pair[0])


def run(cuts, crash=False):
    fleet = model(("P1", "P2"), detectors="residual,cyfa-phase")
    rig, timed = Rig(fleet, assets=[{"match": "P1", "running": "Run"}]), story()
    edges = sorted({0, 2000, len(timed), *cuts})
    for first, end in pairwise(edges):
        if first == 2000:
            rig.position = first
            rig.command(c.Tune, asset="P2", sensitivity=1.5)
        arrivals, samples = zip(*timed[first:end], strict=True)
        rig.position = first + 10
        rig.send(list(samples), arrivals)
        if crash:
            rig.crash().position = first + 10
            rig.send(list(samples), arrivals)  # as ingest does after a crash
    return rig.wait(200).results()


@pytest.fixture(scope="module")
def at_once():
    rows, alerts = run([])
    assert {(alert.asset, alert.kind) for alert in alerts} >= {
        ("P1", "anomaly"),
        ("P1", "silence"),
        ("P2", "anomaly"),
        ("P3", "anomaly"),
    }
    return rows, alerts


@pytest.mark.parametrize("pieces", [5, 60, 1500])
def test_cutting_the_input_changes_nothing(at_once, pieces):
    assert run(random.Random(pieces).sample(range(3300), pieces)) == at_once


@pytest.mark.parametrize("pieces", [7, 80])
def test_restoring_saved_state_and_repeating_input_changes_nothing(at_once, pieces):
    assert run(random.Random(pieces).sample(range(3300), pieces), crash=True) == at_once
