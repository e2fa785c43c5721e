"""What a user would write instead: one model per asset, in memory. BROKER SOURCE SINK river|rcf.

It runs in an environment of its own, because Quix Streams pins an older confluent-kafka.
"""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable

from quixstreams import Application

Detector = Callable[[dict[str, float]], float]


def half_space_trees() -> Detector:
    from river import anomaly, preprocessing

    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)

    def detect(values: dict[str, float]) -> float:
        score = model.score_one(values)
        model.learn_one(values)
        return score

    return detect


def random_cut_forest() -> Detector:
    from krcf import RandomCutForest

    sizes = {"dimensions": 8, "shingle_size": 1, "num_trees": 30, "sample_size": 256}  # a cheap one
    forest = RandomCutForest({**sizes, "random_seed": 0, "parallel_execution_enabled": False})

    def detect(values: dict[str, float]) -> float:
        point = list(values.values())
        score = forest.score(point)
        forest.update(point)
        return score

    return detect


def main(broker: str, source: str, sink: str, kind: str) -> None:
    detectors = defaultdict({"river": half_space_trees, "rcf": random_cut_forest}[kind])

    def score(row: dict) -> dict:
        asset = row["asset"]
        value = detectors[asset](row["values"])
        return {"asset": asset, "timestamp": row["timestamp"], "score": value}

    gc.set_threshold(100_000)  # as the worker does. The trees are millions of objects
    app = Application(broker, consumer_group=sink, auto_offset_reset="earliest")
    app.dataframe(app.topic(source)).apply(score).to_topic(app.topic(sink))
    app.run()


main(*sys.argv[1:])
