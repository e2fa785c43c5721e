"""From aligned rows to scores and alerts."""

from collections.abc import Iterator

import numpy as np

from millwatch.pipeline.engine import tally
from millwatch.pipeline.engine.alerts import summarise
from millwatch.pipeline.engine.aligner import Aligned
from millwatch.pipeline.engine.duty import Screened
from millwatch.pipeline.engine.fleet import Fleet
from millwatch.pipeline.engine.lanes import COLD_START, Lane
from millwatch.pipeline.engine.learning import Apprentice, learn
from millwatch.pipeline.engine.output import Output
from millwatch.pipeline.engine.slots import groups, runs
from millwatch.pipeline.rows import REQUIRE, Transition
from millwatch.pipeline.trace import LEARNING, NO_DATA, SCORED, WARMING_UP, Trace
from millwatch.schemas.errors import Refusal
from millwatch.schemas.messages import Alert, AlertKind

FLEETS_TRIED = 4  # a new asset looks for its class in so many of the newest models


def judge(fleet: Fleet, rows: Aligned, output: Output) -> None:
    screened = fleet.duty.screen(rows)
    lane_of = _learn(fleet, rows, screened)
    status, judged = screened.status.copy(), (screened.status == SCORED) & (lane_of > 0)
    scores, alerting = np.full(len(rows), np.nan), np.zeros(len(rows), bool)
    events: list[tuple[int, Transition | AlertKind]] = list(_shelves_ending(fleet, rows))
    traces: list[tuple[Trace, np.ndarray]] = []
    for number, index in groups(lane_of):
        if number == 0:
            traces += _unscored(fleet, rows, index)
            continue
        lane = fleet.live.lanes[number]
        trace = _blank(lane, rows, index, fleet.live.values(lane, rows, index))
        traces.append((trace, index))
        if len(inner := np.flatnonzero(judged[index])):
            outer = index[inner]
            verdicts = fleet.live.score(lane, rows, screened, outer, trace.values[inner])
            scores[outer], alerting[outer] = verdicts.score, verdicts.alerting
            status[outer[np.isnan(verdicts.score)]] = WARMING_UP
            status[outer[verdicts.blind]] = NO_DATA
            trace.detectors[inner] = verdicts.detectors
            trace.expected[inner], trace.band[inner] = verdicts.expected, verdicts.band
            events += [(int(outer[change.row]), change) for change in verdicts.transitions]
    shadow = _shadow(fleet, rows, screened)
    counted = (rows.slot, rows.time, status, scores, judged, alerting, shadow)
    tally.count(fleet.tallies, *counted, fleet.unreported)
    fleet.unsaved[rows.slot] = True
    for trace, index in traces:
        trace.asset = fleet.names[rows.slot[index]].tolist()
        trace.status, trace.score, trace.alerting = status[index], scores[index], alerting[index]
        output.traces.append(trace)
        output.shards.append(fleet.ears.state["shard"][rows.slot[index]])
    for row, event in sorted(events, key=lambda pair: pair[0]):
        output.alerts += _announce(fleet, rows, row, event, scores[row], screened.rule[row])


def _learn(fleet: Fleet, rows: Aligned, screened: Screened) -> np.ndarray:
    """Give assets with no model their rows. Returns each row's lane, or 0 before it has one."""
    lane_of = fleet.live.lane[rows.slot]
    if lane_of.all():
        return lane_of
    index = np.flatnonzero(lane_of == 0)
    most_rows = fleet.settings.detection.cold_start_rows
    for slot, part in runs(rows.slot[index]):
        asset, mine = fleet.assets[slot], index[part].tolist()
        for row in mine:
            if screened.status[row] != SCORED:
                continue
            screened.status[row] = LEARNING
            assert asset.apprentice is not None
            time, values = int(rows.time[row]), rows.values[row, : rows.width[row]]
            if not rows.step[row] or np.isnan(values).all():
                continue
            enough = asset.apprentice.gather(time, bool(screened.fresh[row]), values, most_rows)
            if enough and _graduate(
                fleet, slot, asset.apprentice, len(values), int(rows.step[row])
            ):
                lane_of[row + 1 : mine[-1] + 1] = fleet.live.lane[slot]
                break
    return lane_of


def _graduate(fleet: Fleet, slot: int, apprentice: Apprentice, width: int, step: int) -> bool:
    asset = fleet.assets[slot]
    history = apprentice.history(asset.name, fleet.aligner.tags[slot][:width], step)
    policy, shares = fleet.policies.of(asset.name), np.isfinite(history.values).mean(axis=0)
    usable = {t for t, share in zip(history.sensors, shares, strict=True) if share >= 0.5}
    usable = set(filter(policy.is_sensor, usable))
    fleets = fleet.shards[fleet.shard_of(asset.name)].live[::-1][:FLEETS_TRIED]
    if asset.old_baseline and asset.old_baseline.seat.basis.version != COLD_START:
        fleets.insert(0, asset.old_baseline.seat.basis.version)
    try:
        if not usable:
            raise Refusal("no sensor had a usable value in half of the rows")
        fleet.seat(slot, learn(history, usable, fleets, fleet.library, fleet.settings))
    except Refusal as refusal:
        asset.apprentice = Apprentice(setback=str(refusal))
    return asset.apprentice is None


def _shadow(fleet: Fleet, rows: Aligned, screened: Screened) -> np.ndarray:
    alerting = np.full(len(rows), -1, np.int8)
    if fleet.shadow.lanes:
        counts = (screened.status == SCORED) | (screened.status == LEARNING)
        for number, index in groups(fleet.shadow.lane[rows.slot] * counts):
            if lane := fleet.shadow.lanes.get(number):
                values = fleet.shadow.values(lane, rows, index)
                alerting[index] = fleet.shadow.score(lane, rows, screened, index, values).alerting
    return alerting


def _blank(
    lane: Lane | None,
    rows: Aligned,
    index: np.ndarray,
    values: np.ndarray,
    tags: tuple[str, ...] = (),
) -> Trace:
    """A trace that still lacks its assets and verdicts."""
    names, nothing = tuple(lane.scorer.detectors) if lane else (), np.zeros(0)
    return Trace(
        model=lane.version if lane else None,
        sensors=lane.machine.sensors if lane else tags,
        detector_names=names,
        asset=[],
        time=rows.time[index],
        status=nothing,
        score=nothing,
        alerting=nothing,
        detectors=np.full((len(index), len(names)), np.nan),
        values=values,
        expected=np.full(values.shape, np.nan, np.float32),
        band=np.full(values.shape, np.nan, np.float32),
    )


def _unscored(fleet: Fleet, rows: Aligned, index: np.ndarray) -> Iterator[tuple[Trace, np.ndarray]]:
    alike: dict[tuple[str, ...], list[np.ndarray]] = {}
    for slot, part in runs(rows.slot[index]):
        alike.setdefault(tuple(fleet.aligner.tags[slot]), []).append(index[part])
    for tags, parts in alike.items():
        mine = np.concatenate(parts)
        yield _blank(None, rows, mine, rows.values[mine, : len(tags)], tags), mine


def _shelves_ending(fleet: Fleet, rows: Aligned) -> Iterator[tuple[int, AlertKind]]:
    for slot in sorted(fleet.shelved):
        first, end = np.searchsorted(rows.slot, (slot, slot + 1))
        for kind, until in fleet.assets[slot].book.shelves.items():
            if len(after := np.flatnonzero(rows.time[first:end] >= until)):
                yield int(first + after[0]), kind


def _announce(
    fleet: Fleet, rows: Aligned, row: int, event: Transition | AlertKind, score: float, rule: int
) -> Iterator[Alert]:
    slot, time = int(rows.slot[row]), int(rows.time[row])
    asset = fleet.assets[slot]
    fleet.touch(slot)
    if isinstance(event, str):
        yield from asset.book.unshelve(event, time)
        if not asset.book.shelves:
            fleet.shelved.discard(slot)
        return
    units = fleet.units_of(slot)
    for sensor in event.sensors:
        sensor.unit = units.get(sensor.name, "")
    if event.kind == "anomaly" and rule == REQUIRE:
        name = fleet.policies.of(asset.name).requiring(fleet.aligner.tags[slot], rows.values[row])
        event.cause = f"rule '{name}'"
    summary = summarise(asset.name, event, time, fleet.zone)
    known = None if np.isnan(score) else round(float(score), 6)
    yield from asset.book.record(event, time, summary, known, fleet.live.bases[slot].version)
