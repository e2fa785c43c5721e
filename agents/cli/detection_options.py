"""Flags that choose what is fitted."""

from typing import Annotated

import typer

Detectors = Annotated[
    str | None,
    typer.Option(
        metavar="A,B",
        help="Use exactly these detectors. docs/detectors.md lists them.",
        show_default="fit chooses",
    ),
]
Budget = Annotated[
    float | None,
    typer.Option(
        "--false-alerts-per-month", help="The false alerts allowed per asset.", show_default="1"
    ),
]
