"""`millwatch maintenance`, `rebaseline`, `tune` and `retire`: commands about an asset."""

import math
from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from millwatch.agents.cli.options import Broker, Config, start
from millwatch.agents.cli.ordering import WAIT_SECONDS, Asset, By, Wait, Why, order
from millwatch.agents.moments import parse_moment
from millwatch.schemas import commands
from millwatch.schemas.errors import Refusal


def maintenance(
    asset: Asset,
    begin: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="TIME",
            help="A wait such as 2h, or '2026-03-01 06:00'.",
            show_default="at once",
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="The window's length, such as 8h, or '2026-03-01 14:00'.",
            show_default="until --end",
        ),
    ] = None,
    end: Annotated[
        bool,
        typer.Option("--end", help="End the present window or, if none, cancel the planned ones."),
    ] = False,
    by: By = None,
    why: Why = "",
    wait: Wait = WAIT_SECONDS,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Set a window with no alerts and no learning."""
    settings = start(config, broker=broker)
    if end:
        if begin or until:
            raise Refusal("--end takes no times. To set a window's end, use --until")
        order(settings, commands.EndMaintenance, by, why, wait, asset=asset)
        return
    zone, now = ZoneInfo(settings.timezone), datetime.now(UTC)
    first = None if begin is None else parse_moment(begin, zone, now)
    last = None if until is None else parse_moment(until, zone, first or now)
    order(settings, commands.Maintenance, by, why, wait, asset=asset, start=first, end=last)


def rebaseline(
    asset: Asset,
    undo: Annotated[bool, typer.Option("--undo", help="Go back to the baseline before.")] = False,
    by: By = None,
    why: Why = "",
    wait: Wait = WAIT_SECONDS,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Learn afresh what is normal, as after an overhaul."""
    kind = commands.UndoRebaseline if undo else commands.Rebaseline
    order(start(config, broker=broker), kind, by, why, wait, asset=asset)


def tune(
    asset: Asset,
    sensor: Annotated[str | None, typer.Option(help="Only this sensor.")] = None,
    sensitivity: Annotated[
        float | None,
        typer.Option(min=0.01, max=100, help="Multiplies the scores: 1 is as trained."),
    ] = None,
    min_change: Annotated[
        float | None,
        typer.Option(min=0, help="Smaller deviations, in the sensor's units, never alert."),
    ] = None,
    by: By = None,
    why: Why = "",
    wait: Wait = WAIT_SECONDS,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Make an asset or one of its sensors more or less sensitive."""
    given = [value for value in (sensitivity, min_change) if value is not None]
    if not given or not all(map(math.isfinite, given)):
        raise Refusal("give a number for --sensitivity, --min-change or both")
    fields = {"sensor": sensor, "sensitivity": sensitivity, "min_change": min_change}
    order(start(config, broker=broker), commands.Tune, by, why, wait, asset=asset, **fields)


def retire(
    asset: Asset,
    by: By = None,
    why: Why = "",
    wait: Wait = WAIT_SECONDS,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Forget an asset that is gone for good, with all that it learned."""
    order(start(config, broker=broker), commands.Retire, by, why, wait, asset=asset)
