"""Run `millwatch` as a user does."""

import os
import subprocess
import sys

import msgspec

MILLWATCH = [sys.executable, "-m", "millwatch.agents.cli"]


def _variables(prefix, section):
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _variables(f"{prefix}{name}__", value)
        elif value is not None and not isinstance(value, list):
            yield f"{prefix}{name}".upper(), str(value)


def environment(settings, directory):
    """Variables that give a command these settings. Only the sources need a file."""
    file = directory / "sources.toml"
    file.write_text("".join(f'[[sources]]\ntopic = "{s.topic}"\n' for s in settings.sources))
    return {
        "MILLWATCH_CONFIG": str(file),
        **dict(_variables("MILLWATCH_", msgspec.to_builtins(settings))),
    }


def run(settings, directory, *arguments, timeout=120):
    return subprocess.run(
        [*MILLWATCH, *map(str, arguments)],
        env=os.environ | environment(settings, directory),
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def with_kafka(settings, **changes):
    return msgspec.structs.replace(
        settings, kafka=msgspec.structs.replace(settings.kafka, **changes)
    )
