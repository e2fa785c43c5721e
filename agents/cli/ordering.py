"""What the operators' commands share: who and why, sending, and printing the receipt."""

import getpass
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from millwatch.schemas.commands import Command
from millwatch.schemas.errors import Refusal
from millwatch.schemas.settings import Settings

WAIT_SECONDS = 30.0  # covers a rebalance

Asset = Annotated[str, typer.Argument(metavar="ASSET", help="The asset's name, such as P101.")]
By = Annotated[
    str | None, typer.Option(help="Your name, for the record.", show_default="your login")
]
Why = Annotated[str, typer.Option(help="The reason, for the record.")]
Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for a running worker's answer.")]


def order(
    settings: Settings,
    kind: Callable[..., Command],
    by: str | None,
    why: str,
    wait: float,
    **fields: Any,
) -> None:
    """Send a command and print its answer. A refusal is an error; a queued command is not."""
    from millwatch.agents.commanding import count_workers, send_command
    from millwatch.agents.terminal import harmless

    command = kind(
        id=uuid.uuid4().hex, by=by or getpass.getuser(), at=datetime.now(UTC), why=why, **fields
    )
    idle = count_workers(settings) == 0
    receipt = send_command(settings, command, 0 if idle else wait)
    if receipt is None:
        cause = "no worker is running" if idle else "no worker has answered yet"
        print(f"Queued: {cause}. `millwatch commands` will show the answer.")
    elif receipt.accepted:
        print(harmless(f"{command.asset or 'Fleet'}: {receipt.reason}"))
    else:
        raise Refusal(harmless(f"refused: {receipt.reason}"))
