"""Run `millwatch` as a user does."""

import subprocess
import sys

import msgspec

from tests.worker.harness import PATIENCE, write_config

MILLWATCH = [sys.executable, "-m", "millwatch.agents.cli"]


def run(settings, directory, *arguments):
    config = write_config(settings, directory / "command.toml")
    command = [*MILLWATCH, *map(str, arguments), "--config", config]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=PATIENCE)


def with_kafka(settings, **changes):
    kafka = msgspec.structs.replace(settings.kafka, **changes)
    return msgspec.structs.replace(settings, kafka=kafka)
