"""`millwatch forward`: deliver alerts to Alertmanager and webhooks."""

from typing import Annotated

import typer

from millwatch.agents.cli.options import Broker, Config, start


def forward(
    alertmanager: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="An Alertmanager. Repeat it for every instance."),
    ] = None,
    webhook: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Where to POST alerts. Repeatable.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="For /livez, /readyz and /metrics.", show_default="any free")
    ] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Deliver alerts to Alertmanager and webhooks, through restarts and outages. Run only one."""
    import signal
    import threading

    from millwatch.agents.forward.service import forward_alerts

    settings = start(
        config,
        broker=broker,
        forward__alertmanagers=alertmanager or None,
        forward__webhooks=webhook or None,
        forward__port=port,
    )
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # From another thread: this one may hold the event's lock when the signal comes.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    forward_alerts(settings, stop)
