"""`millwatch ack`, `shelve` and `mark`: the answers to an alert."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from millwatch.agents.cli.options import Broker, Config, start
from millwatch.agents.cli.ordering import WAIT_SECONDS, Asset, By, Wait, Why, order
from millwatch.agents.moments import parse_moment
from millwatch.schemas.commands import Acknowledge, Mark, Shelve
from millwatch.schemas.errors import Refusal
from millwatch.schemas.messages import Alert
from millwatch.schemas.settings import Settings

OpenAlert = Annotated[
    str | None,
    typer.Option("--alert", metavar="ID", help="Which alert.", show_default="its only open one"),
]


class Verdict(StrEnum):
    normal = "normal"
    real = "real"


def ack(
    asset: Asset,
    alert: OpenAlert = None,
    by: By = None,
    why: Why = "",
    wait: Wait = WAIT_SECONDS,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Say that an alert has been seen. It stays open."""
    settings = start(config, broker=broker)
    alert_id = alert or _only_open(settings, asset)
    order(settings, Acknowledge, by, why, wait, asset=asset, alert_id=alert_id)


def shelve(
    asset: Asset,
    until: Annotated[
        str, typer.Option(metavar="TIME", help="A length such as 8h, or '2026-03-01 14:00'.")
    ],
    alert: OpenAlert = None,
    by: By = None,
    why: Why = "",
    wait: Wait = WAIT_SECONDS,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Keep an alert quiet until a time."""
    settings = start(config, broker=broker)
    end = parse_moment(until, ZoneInfo(settings.timezone), datetime.now(UTC))
    alert_id = alert or _only_open(settings, asset)
    order(settings, Shelve, by, why, wait, asset=asset, alert_id=alert_id, until=end)


def mark(
    asset: Asset,
    verdict: Annotated[Verdict, typer.Argument(help="What the alert turned out to be.")],
    alert: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Which alert.", show_default="its newest anomaly"),
    ] = None,
    by: By = None,
    why: Why = "",
    wait: Wait = WAIT_SECONDS,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Mark an alert normal (its pattern stays quiet) or real (it is never learned)."""
    settings = start(config, broker=broker)
    if alert is None:
        anomalies = [step for step in _alerts_of(settings, asset) if step.kind == "anomaly"]
        if not anomalies:
            raise Refusal(f"{asset} has had no anomaly alert")
        alert = anomalies[-1].alert_id
    order(settings, Mark, by, why, wait, asset=asset, alert_id=alert, verdict=verdict.value)


def _alerts_of(settings: Settings, asset: str) -> list[Alert]:
    """The newest step of each, in the order they opened."""
    from contextlib import closing

    from millwatch.agents.outputs import alert_steps

    with closing(alert_steps(settings)) as steps:
        backlog = iter(lambda: next(steps), None)
        return list({step.alert_id: step for step in backlog if step.asset == asset}.values())


def _only_open(settings: Settings, asset: str) -> str:
    from millwatch.agents.terminal import harmless

    found = [step for step in _alerts_of(settings, asset) if step.state != "resolved"]
    if not found:
        raise Refusal(f"{asset} has no open alert")
    if len(found) > 1:
        listed = harmless(", ".join(f"{step.alert_id} ({step.kind})" for step in found))
        raise Refusal(f"{asset} has {len(found)} open alerts: choose with --alert from {listed}")
    return found[0].alert_id
