"""The data directory. It only caches the changelog, so whatever is wrong in it can be rebuilt."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rocksdict
import structlog

from millwatch.agents.worker.parcels import stream_name
from millwatch.schemas.errors import Refusal

log = structlog.get_logger(__name__)

# For each partition. State is read once, at recovery, so a cache would only cost memory.
ROCKSDB_OPTIONS = {
    "block_cache_size": 1 << 20,
    "write_buffer_size": 4 << 20,
    "max_write_buffer_number": 2,
    "max_open_files": 64,
}


@contextmanager
def storage_errors(where: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rocksdict raises nothing more specific
        raise Refusal(
            f"cannot use the data directory {where}: {error}. Free some space if it is full, or "
            "empty it: the worker rebuilds it from Kafka"
        ) from None


@contextmanager
def data_directory(root: Path, changelog_id: str) -> Iterator[Path]:
    """Lock `root`, and give the folder for this changelog's tables, cleared of damaged ones."""
    with storage_errors(root):
        root.mkdir(parents=True, exist_ok=True)
        lock = (root / "millwatch.lock").open("w")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(f"another worker is using {root}: give each its own --data-dir") from None
        folder = root / stream_name("tables", changelog_id).replace("/", "-")
        with storage_errors(root):
            for other in root.glob("tables-" + "[0-9a-f]" * 6):
                if other != folder:  # the copy of a changelog that is gone
                    shutil.rmtree(other)
            for database in folder.glob("**/*.db"):
                _discard_if_damaged(database)
        yield folder


def _discard_if_damaged(database: Path) -> None:
    try:
        opened = rocksdict.Rdict(str(database), rocksdict.Options(raw_mode=True))
        try:
            cursor: Any = opened.iter()
            cursor.seek_to_first()
            while cursor.valid():
                cursor.next()
            cursor.status()  # an iteration that meets a bad checksum just ends
        finally:
            cursor = None
            opened.close()
    except Exception as error:  # as above
        log.warning(
            "rebuilding a damaged table from the changelog", path=str(database), why=str(error)
        )
        shutil.rmtree(database)
