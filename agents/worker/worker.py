"""A worker's life between rebalances: what it owns, what it reads next, and its periodic chores."""

import time
from collections import deque

import structlog

from millwatch.agents import metrics
from millwatch.agents.http import Probes
from millwatch.agents.topic_admin import Cluster
from millwatch.agents.topic_specs import MAX_STATE_BYTES
from millwatch.agents.worker.checkpoints import Checkpoints, Table
from millwatch.agents.worker.chunks import Chunk, Place
from millwatch.agents.worker.gauges import update_gauges
from millwatch.agents.worker.ingest import Ingest
from millwatch.agents.worker.library import library
from millwatch.agents.worker.outbox import OUTAGE_SECONDS, Outbox, Sender
from millwatch.agents.worker.scoring import Scoring
from millwatch.schemas.errors import Refusal
from millwatch.schemas.settings import Settings
from millwatch.schemas.times import SECOND

log = structlog.get_logger(__name__)

COMMIT_SECONDS = 2.0
GAUGE_SECONDS = 5.0
MOST_UNSCORED_PARCELS = 50  # in one partition; beyond it, ingest waits for scoring


class Worker:
    def __init__(self, settings: Settings, cluster: Cluster, probes: Probes, table: Table) -> None:
        self._settings, self._cluster, self._probes, self._table = settings, cluster, probes, table
        self.outbox = Outbox(settings, probes)
        self.changelog = Sender(settings, probes, **{"message.max.bytes": MAX_STATE_BYTES})
        self._topics = self.outbox.topics
        self._library = library(settings, probes)
        self.ingest = Ingest(settings, cluster, self.outbox, self._library)
        self._expected: dict[Place, int | None] = {}  # None: wherever the partition begins
        self._lags: dict[Place, int] = {}
        self._turns: deque[int] = deque()
        self._due = {"checkpoint": 0.0, "commit": 0.0, "gauges": 0.0}
        self._answered = time.time()
        self._forget()

    def start(self, committed: dict[Place, int | None], counts: dict[str, int]) -> dict[Place, int]:
        """Take over these partitions, and return where those that have a position go on."""
        self._forget()
        self.ingest.assign([place for place in committed if place[0] in counts], counts)
        self._expected = dict(committed)
        for topic, partition in committed:
            if topic == self._topics.readings:
                self._expected[topic, partition] = self.checkpoints.recover(partition, self._probes)
                self._turns.append(partition)
        if self.scoring.engine.fleet.slots and set(committed.values()) == {None}:
            # Kafka has forgotten the group. Only a topic that is still whole has lost nothing.
            self._expected = {place: offset or 0 for place, offset in self._expected.items()}
        self._due["checkpoint"] = time.monotonic() + self._checkpoint_interval()
        self._answered, self._probes.ready = time.time(), True
        assets = len(self.scoring.engine.fleet.slots)
        log.info("worker ready", partitions=sorted(self._turns), assets=assets)
        return {place: offset for place, offset in self._expected.items() if offset is not None}

    def stop(self) -> dict[Place, int]:
        """Checkpoint and give up every partition. Returns the offsets to commit."""
        self._probes.ready = False
        for partition in self._turns:
            self.checkpoints.save(partition)
        offsets = self._flushed_offsets()
        self._forget()
        return offsets

    def paused(self) -> set[Place]:
        sources = {place for place in self._expected if place[0] != self._topics.readings}
        unscored = max(
            (lag for place, lag in self._lags.items() if place not in sources), default=0
        )
        if unscored > MOST_UNSCORED_PARCELS:
            return sources
        return self.ingest.waiting() | self.scoring.leaders()

    def check(self, chunks: list[Chunk]) -> list[Chunk]:
        """Refuse to read on as if nothing had happened when a partition has jumped."""
        for chunk in chunks:
            expected = self._expected[chunk.place]
            if expected not in (None, chunk.start):
                topic, partition = chunk.place
                loss = (
                    f"input is lost: topic {topic} partition {partition} no longer has offset "
                    f"{expected}, and goes on at {chunk.start}. It aged out of the topic's "
                    "retention unread, or the topic was made anew"
                )
                if not self._settings.worker.skip_lost_input:
                    raise Refusal(f"{loss}. To go on without it, start once with --skip-lost-input")
                log.error(loss)
            self._expected[chunk.place], self._lags[chunk.place] = chunk.end, chunk.lag
            self._answered = max(self._answered, chunk.answered / SECOND)
        return chunks

    def chores(self) -> dict[Place, int]:
        """Called after every fetch. Returns offsets to commit, when that is due."""
        self.outbox.check()
        quiet = time.time() - self._answered > OUTAGE_SECONDS
        self._probes.waiting_for_broker = quiet and bool(self._expected)
        if self.scoring.traces.due():
            self.scoring.traces.send()
        # One partition at a time, in turn, so that no checkpoint holds up the scores for long.
        if self._turns and self._is_due("checkpoint", self._checkpoint_interval()):
            self.checkpoints.save(self._turns[0])
            self._turns.rotate(-1)
        if self._is_due("gauges", GAUGE_SECONDS):
            update_gauges(self.scoring.engine)
            scoring = sum(n for place, n in self._lags.items() if place[0] == self._topics.readings)
            metrics.LAG.labels("scoring").set(scoring)
            metrics.LAG.labels("ingest").set(sum(self._lags.values()) - scoring)
        return self._flushed_offsets() if self._is_due("commit", COMMIT_SECONDS) else {}

    def _flushed_offsets(self) -> dict[Place, int]:
        self.outbox.flush()
        scored = {(self._topics.readings, p): offset for p, offset in self.scoring.offsets.items()}
        return self.ingest.offsets() | scored

    def _checkpoint_interval(self) -> float:
        return self._settings.worker.checkpoint_seconds / max(len(self._turns), 1)

    def _is_due(self, chore: str, every: float) -> bool:
        if due := time.monotonic() >= self._due[chore]:
            self._due[chore] = time.monotonic() + every
        return due

    def _forget(self) -> None:
        """What was in memory may be stale by the time that a partition comes back."""
        self.scoring = Scoring(self._settings, self._cluster, self.outbox, self._library)
        readings_id = self._cluster.topic_ids[self._topics.readings]
        self.checkpoints = Checkpoints(
            self.scoring, self.outbox, self.changelog, self._table, readings_id
        )
        self.ingest.assign([], {})
        self._expected, self._lags = {}, {}
        self._turns.clear()
