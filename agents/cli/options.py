"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from millwatch.agents.logs import configure_logs
from millwatch.schemas.settings import Settings, load_settings

Config = Annotated[
    Path | None,
    typer.Option("--config", envvar="MILLWATCH_CONFIG", help="Settings file (TOML)."),
]
Broker = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Kafka's address.", show_default="127.0.0.1:9092"),
]


def start(config: Path | None, **flags: Any) -> Settings:
    """Load the settings and set up the logs."""
    settings = load_settings(config, **flags)
    configure_logs(settings)
    return settings
