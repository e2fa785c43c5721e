"""`millwatch deploy`."""

import getpass
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from millwatch.agents.cli.options import Broker, Config, start
from millwatch.agents.cli.ordering import WAIT_SECONDS, By, Wait, Why
from millwatch.schemas.commands import Deploy
from millwatch.schemas.errors import Refusal


def deploy(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What `millwatch fit` wrote.")],
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Score beside the live model, and raise no alerts.")
    ] = False,
    asset: Annotated[
        str | None, typer.Option(help="Only this asset.", show_default="all that it was fitted for")
    ] = None,
    by: By = None,
    why: Why = "",
    wait: Wait = WAIT_SECONDS,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Publish a model to the workers. Those that start later pick it up too."""
    from millwatch.agents.commanding import count_workers, send_command
    from millwatch.agents.model_store import publish_model
    from millwatch.agents.topic_admin import ensure_topics
    from millwatch.pipeline.model import Model

    settings = start(config, broker=broker)
    loaded = Model.load(model)
    command = Deploy(
        id=uuid.uuid4().hex,
        by=by or getpass.getuser(),
        at=datetime.now(UTC),
        why=why,
        model=loaded.version,
        asset=asset,
        shadow=shadow,
    )
    ensure_topics(settings)
    workers = count_workers(settings)
    publish_model(settings, loaded)
    receipt = send_command(settings, command, 0 if workers == 0 else wait)
    if receipt is None:
        cause = "No worker is running" if workers == 0 else "No worker has answered yet"
        print(f"Published model {loaded.version}. {cause}: it waits in Kafka for them.")
    elif receipt.accepted:
        print(f"Deployed model {loaded.version}: {receipt.reason}")
    else:
        raise Refusal(f"the workers refused model {loaded.version}: {receipt.reason}")
