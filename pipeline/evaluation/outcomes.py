"""Lines a backtest's scores up with the labels, which it never saw."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from millwatch.pipeline.engine.output import Output
from millwatch.pipeline.evaluation.figures import Outcome

SCHEMA = {"asset": pl.String, "time": pl.Int64, "score": pl.Float64, "alerting": pl.Boolean}


def line_up(
    outputs: Iterable[Output], labels: dict[str, tuple[np.ndarray, np.ndarray]]
) -> list[Outcome]:
    """Each labelled row takes the newest score at or before its time, so none looks ahead."""
    empty = pl.DataFrame(schema=SCHEMA)
    frames = [
        pl.DataFrame([trace.asset, trace.time, trace.score, trace.alerting], SCHEMA, orient="col")
        for output in outputs
        for trace in output.traces
    ]
    by_asset = pl.concat([empty, *frames]).partition_by("asset", as_dict=True)
    outcomes = []
    for asset, (time, faults) in labels.items():
        rows = by_asset.get((asset,), empty).sort("time", maintain_order=True)
        newest = np.searchsorted(rows["time"].to_numpy(), time, side="right")
        score = np.r_[np.nan, rows["score"].to_numpy()][newest]
        alerting = np.r_[False, rows["alerting"].to_numpy()][newest]
        outcomes.append(Outcome(time, faults, score, alerting))
    return outcomes
