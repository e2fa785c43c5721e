"""An asset's alerts as people see them: ids, steps, summaries, acknowledgement and shelving."""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from millwatch.pipeline.rows import Transition
from millwatch.schemas.messages import Alert, AlertKind, AlertState, SensorEvidence
from millwatch.schemas.times import from_micros, to_micros

KEPT_RESOLVED = 8  # so many past anomalies can still be marked normal or real


class AlertBook(Struct):
    """At most one alert of each kind is open. Each method yields the steps to send."""

    asset: str
    open: dict[AlertKind, Alert] = {}
    resolved: list[Alert] = []
    counts: dict[AlertKind, int] = {}
    shelves: dict[AlertKind, int] = {}  # a shelf outlasts its alert, or chatter would defeat it

    def find(self, alert_id: str) -> Alert | None:
        known = [*self.open.values(), *self.resolved]
        return next((alert for alert in known if alert.alert_id == alert_id), None)

    def record(
        self, change: Transition, time: int, summary: str, score: float | None, model: str | None
    ) -> Iterator[Alert]:
        kind, current = change.kind, self.open.get(change.kind)
        if change.state == "resolved":
            yield from self.resolve(kind, time, "back to normal", score=score, model=model)
            return
        facts: dict[str, Any] = {
            "severity": change.severity,
            "summary": summary,
            "sensors": change.sensors,
            "evidence": change.evidence,
            "score": score,
            "model": model,
        }
        if current is None:
            yield self._open(kind, time, change.started_at, facts)
        elif kind in self.shelves:
            self.open[kind] = replace(current, **facts)
        else:
            yield self.step(current, "updated", time, **facts)

    def resolve(self, kind: AlertKind, time: int, why: str, **facts: Any) -> Iterator[Alert]:
        if alert := self.open.get(kind):
            why = "marked normal" if alert.verdict == "normal" else why
            was = alert.summary.removeprefix(f"{self.asset}: ")
            summary = f"{self.asset}: {why} (was: {was})"
            yield self.step(alert, "resolved", time, summary=summary, **facts)

    def shelve(self, alert: Alert, time: int, until: datetime) -> Alert:
        self.shelves[alert.kind] = to_micros(until)
        return self.step(alert, "updated", time, shelved_until=from_micros(to_micros(until)))

    def unshelve(self, kind: AlertKind, time: int) -> Iterator[Alert]:
        del self.shelves[kind]
        if alert := self.open.get(kind):
            yield self.step(alert, "updated", time, shelved_until=None)

    def step(self, alert: Alert, state: AlertState, time: int, **facts: Any) -> Alert:
        sequence = alert.sequence + 1
        alert = replace(
            alert,
            id=f"{alert.alert_id}-{sequence}",
            sequence=sequence,
            state=state,
            timestamp=from_micros(time),
            **facts,
        )
        if state != "resolved":
            self.open[alert.kind] = alert
            return alert
        if alert.kind in self.open and self.open[alert.kind].alert_id == alert.alert_id:
            del self.open[alert.kind]
        if alert.kind == "anomaly":
            others = [past for past in self.resolved if past.alert_id != alert.alert_id]
            self.resolved = [*others, alert][-KEPT_RESOLVED:]
        return alert

    def _open(self, kind: AlertKind, time: int, started_at: int, facts: dict[str, Any]) -> Alert:
        self.counts[kind] = self.counts.get(kind, 0) + 1
        identity = f"{self.asset}\0{kind}\0{time}\0{self.counts[kind]}"
        alert_id = blake2b(identity.encode(), digest_size=8).hexdigest()
        shelf = self.shelves.get(kind, time)
        self.open[kind] = Alert(
            id=f"{alert_id}-0",
            alert_id=alert_id,
            asset=self.asset,
            timestamp=from_micros(time),
            kind=kind,
            state="opened",
            started_at=from_micros(started_at),
            shelved_until=from_micros(shelf) if shelf > time else None,
            **facts,
        )
        return self.open[kind]


def summarise(asset: str, change: Transition, time: int, zone: tzinfo) -> str:
    """One line in plant units: `P101: vibration 7.1 mm/s, expected 2.5, since 10:02`."""
    started, now = (from_micros(t).astimezone(zone) for t in (change.started_at, time))
    since = started.strftime("%H:%M" if started.date() == now.date() else "%Y-%m-%d %H:%M")
    first = change.sensors[0] if change.sensors else None
    if first is None:
        what = change.cause or "unusual behaviour"
    elif change.kind == "sensor":
        others = len(change.sensors) - 1
        what = f"{first.name} {change.cause}" + (f" (and {others} more)" if others else "")
    else:
        what = f"{change.cause}: {_compared(first)}" if change.cause else _compared(first)
    return " ".join(f"{asset}: {what}, since {since}".split())


def _compared(sensor: SensorEvidence) -> str:
    if sensor.actual is None or sensor.expected is None:
        return f"{sensor.name} is unusual"
    for digits in range(3, 9):  # the fewest that tell the two values apart
        actual, expected = (
            f"{float(f'{v:.{digits}g}'):.12g}" for v in (sensor.actual, sensor.expected)
        )
        if actual != expected:
            break
    return f"{sensor.name} {actual} {sensor.unit}".rstrip() + f", expected {expected}"
