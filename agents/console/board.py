"""The fleet as the status, alerts and receipts topics tell it, in bounded memory."""

import heapq
import threading
from collections import Counter, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from millwatch.pipeline.episodes import Entry, Episode, local_time
from millwatch.schemas.commands import Receipt
from millwatch.schemas.messages import Alert, AlertKind, AssetStatus

KEPT_RESOLVED = 5000  # alerts: five months of 1,000 assets at the default budget
KEPT_ENTRIES = 10_000  # commands; `millwatch commands` lists them all
KEPT_DAYS = 100  # of alert counts, which outlast the alerts themselves
# Workers report once a minute while rows come, so three minutes of nothing is no accident.
STALE_SECONDS = 180.0
STALE_PAUSES = 3  # for an asset that sends less often than that
IN_FLIGHT_SECONDS = 10.0  # an alert may reach us this long after a status that lists it


@dataclass(slots=True)
class Watched:
    status: AssetStatus
    partition: int
    heard: float  # when Kafka got the status, in seconds since 1970
    pause: float = 0.0  # since the one before

    @property
    def step(self) -> float:
        """The mean time between rows, in seconds."""
        first, last = self.status.first_seen, self.status.timestamp
        if first is None or last is None or self.status.rows < 2:
            return 1.0
        return (last - first).total_seconds() / (self.status.rows - 1)

    def condition(self, now: float) -> str:
        """The status, or `stale` if no worker has confirmed it lately."""
        status = self.status
        may_be_quiet = status.status in ("silent", "off", "maintenance") or not status.rows
        quiet = now - self.heard
        if may_be_quiet or quiet < STALE_SECONDS:
            return status.status
        return "stale" if quiet > STALE_PAUSES * max(self.step, self.pause) else status.status


@dataclass(slots=True)
class Raised:
    episode: Episode
    heard: float  # when Kafka got its first step


class Board:
    """One thread feeds it and others read it, each holding `lock`."""

    def __init__(self, zone: ZoneInfo) -> None:
        self.zone = zone
        self.lock = threading.Lock()
        self.assets: dict[str, Watched] = {}
        self.entries: deque[Entry] = deque()
        self.openings: dict[date, Counter[tuple[str, AlertKind]]] = {}
        self._open: dict[str, Raised] = {}
        self._resolved: dict[str, Raised] = {}
        self._entry_ids: set[str] = set()

    def take_status(self, status: AssetStatus, partition: int, heard: float) -> None:
        before = self.assets.get(status.asset)
        pause = heard - before.heard if before else 0.0
        self.assets[status.asset] = Watched(status, partition, heard, pause)
        for alert_id in status.open_alerts:
            if alert_id not in self._open and alert_id not in self._resolved:
                self._open[alert_id] = Raised(Episode.of(_stand_in(status, alert_id)), heard)
        for alert_id in before.status.open_alerts if before else ():
            known = self._open.get(alert_id)
            if known and _is_stand_in(known) and alert_id not in status.open_alerts:
                del self._open[alert_id]

    def retire(self, asset: str) -> None:
        self.assets.pop(asset, None)

    def take_alert(self, alert: Alert, heard: float) -> None:
        known = self._open.get(alert.alert_id) or self._resolved.get(alert.alert_id)
        if known is None or _is_stand_in(known):
            known = Raised(Episode.of(alert), heard)
            if alert.state == "opened":
                self._count(alert)
        elif not known.episode.advance(alert):
            return
        if known.episode.open:
            self._open[alert.alert_id] = known
            return
        self._open.pop(alert.alert_id, None)
        self._resolved[alert.alert_id] = known
        if len(self._resolved) > 1.2 * KEPT_RESOLVED:
            # By time, since partitions are not read in step with each other.
            newest = heapq.nlargest(KEPT_RESOLVED, self._resolved.values(), lambda r: r.heard)
            self._resolved = {raised.episode.latest.alert_id: raised for raised in newest}

    def take_receipt(self, receipt: Receipt) -> None:
        if receipt.id not in self._entry_ids:
            self.entries.append(Entry.of(receipt, self.zone))
            self._entry_ids.add(receipt.id)
            if len(self.entries) > KEPT_ENTRIES:
                self._entry_ids.remove(self.entries.popleft().id)

    def open_alerts(self, now: float) -> list[Episode]:
        episodes = (
            self._settled(raised.episode)
            for raised in self._open.values()
            if not _is_stand_in(raised) or now - raised.heard > IN_FLIGHT_SECONDS
        )
        return [episode for episode in episodes if episode.open]

    def alerts_of(self, asset: str) -> list[Episode]:
        """Open ones first, then the newest."""
        episodes = [
            self._settled(raised.episode)
            for raised in (*self._open.values(), *self._resolved.values())
            if raised.episode.latest.asset == asset
        ]
        return sorted(episodes, key=lambda e: (e.open, e.latest.started_at), reverse=True)

    def alert(self, alert_id: str) -> Raised | None:
        raised = self._open.get(alert_id) or self._resolved.get(alert_id)
        return raised and Raised(self._settled(raised.episode), raised.heard)

    def _settled(self, episode: Episode) -> Episode:
        """An alert that a later status does not list is over, though no step may ever say so.

        That happens when the workers start afresh and have forgotten it.
        """
        alert = episode.latest
        watched = self.assets.get(alert.asset)
        if watched is None or not episode.open or alert.alert_id in watched.status.open_alerts:
            return episode
        if (newest := watched.status.timestamp) is None or newest <= alert.timestamp:
            return episode
        return replace(episode, latest=replace(alert, state="resolved"))

    def _count(self, alert: Alert) -> None:
        day = date.fromisoformat(local_time(alert.timestamp, self.zone)[:10])
        self.openings.setdefault(day, Counter())[alert.asset, alert.kind] += 1
        if len(self.openings) > KEPT_DAYS:
            del self.openings[min(self.openings)]


def _stand_in(status: AssetStatus, alert_id: str) -> Alert:
    """For an alert that has stood unchanged for longer than the alerts topic keeps its steps."""
    moment = status.timestamp or datetime.now(UTC)
    summary = f"{status.asset}: an alert is still open, but Kafka no longer holds its details"
    kind: AlertKind = "silence" if status.status == "silent" else "anomaly"
    return Alert(
        "",
        alert_id,
        status.asset,
        moment,
        kind,
        "updated",
        "minor",
        moment,
        summary,
        [],
        sequence=-1,
    )


def _is_stand_in(raised: Raised) -> bool:
    return raised.episode.latest.sequence < 0
