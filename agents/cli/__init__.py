"""The `millwatch` command. Each subcommand imports what it needs only when it runs."""

import sys

import typer

from millwatch.agents.cli.backtest import backtest
from millwatch.agents.cli.deploy import deploy
from millwatch.agents.cli.doctor import doctor
from millwatch.agents.cli.fit import fit
from millwatch.agents.cli.forward import forward
from millwatch.agents.cli.inspect import inspect
from millwatch.agents.cli.publish import publish
from millwatch.agents.cli.selftest import selftest
from millwatch.agents.cli.worker import worker
from millwatch.schemas.errors import Refusal

app = typer.Typer(
    help="Watch a plant's sensors: which machine is going wrong, which sensors, since when.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which can hold passwords
)
app.command()(fit)
app.command()(backtest)
app.command()(worker)
app.command()(deploy)
app.command()(doctor)
app.command()(selftest)
app.command()(forward)
app.command()(inspect)
app.command()(publish)


def main() -> None:
    try:
        app()
    except Refusal as refusal:
        print(f"millwatch: {refusal}", file=sys.stderr)
        sys.exit(1)
