"""Reading the exports that plants save."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from millwatch.pipeline.readings import Readings
from millwatch.schemas.settings import Settings

BATCH_SAMPLES = 50_000


def _frame(path: Path, settings: Settings) -> pl.DataFrame:
    frame = pl.read_csv(path, infer_schema=False)
    if "asset" not in frame.columns:
        frame = frame.with_columns(asset=pl.lit(settings.files.asset))
    time = pl.col("timestamp").str.to_datetime(time_zone="UTC").dt.epoch("us")
    return frame.with_columns(time).sort("timestamp", maintain_order=True)


def read_file(
    path: Path, settings: Settings, progress: Callable[[float], None] | None = None
) -> Iterator[Readings]:
    """The file's readings in time order."""
    frame = _frame(path, settings)
    tags = tuple(c for c in frame.columns if c not in ("asset", "timestamp", "label"))
    for part in frame.iter_slices(BATCH_SAMPLES):
        assets, codes = np.unique(part["asset"].to_numpy(), return_inverse=True)
        values = part.select(pl.col(tags).cast(pl.Float64, strict=False)).to_numpy().flatten()
        zeros = np.zeros(len(part), np.int32)
        time = part["timestamp"].to_numpy(writable=True)
        yield Readings(list(assets), [tags], codes.astype(np.int32), zeros, time, values)
    if progress:
        progress(1.0)


def read_labels(path: Path, settings: Settings) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each asset's times and labels. Empty if the file has no label column."""
    frame = _frame(path, settings)
    if "label" not in frame.columns:
        return {}
    return {
        str(asset): (part["timestamp"].to_numpy(), part["label"].cast(pl.Float64).to_numpy() > 0)
        for (asset,), part in frame.group_by("asset", maintain_order=True)
    }
