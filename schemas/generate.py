"""Writes the JSON Schemas in schemas/json: `python -m millwatch.schemas.generate`."""

from pathlib import Path
from typing import Any

import msgspec

from millwatch.schemas.commands import Command, Receipt
from millwatch.schemas.messages import Alert, AssetStatus, DeadLetter, Reading, Score
from millwatch.schemas.model import Manifest
from millwatch.schemas.settings import Settings

FOLDER = Path(__file__).parent / "json"
RECORDS: dict[str, Any] = {
    "reading": Reading,
    "score": Score,
    "alert": Alert,
    "status": AssetStatus,
    "dead-letter": DeadLetter,
    "command": Command,
    "receipt": Receipt,
    "settings": Settings,
    "manifest": Manifest,
}


def json_schema(name: str) -> bytes:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema = msgspec.json.encode(dialect | msgspec.json.schema(RECORDS[name]))
    return msgspec.json.format(schema) + b"\n"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in RECORDS:
        (FOLDER / f"{name}.json").write_bytes(json_schema(name))
