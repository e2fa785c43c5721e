"""The worker's models, fetched from the models topic when first needed."""

import time
from functools import lru_cache

from millwatch.agents.http import Probes
from millwatch.agents.kafka_errors import Unreachable
from millwatch.agents.model_store import fetch_model
from millwatch.pipeline.engine.lanes import Library
from millwatch.pipeline.model import Model
from millwatch.schemas.settings import Settings

KEPT_MODELS = 8


def library(settings: Settings, probes: Probes) -> Library:
    """A Refusal from it means that the model is missing or damaged. Outages are waited out."""

    @lru_cache(maxsize=KEPT_MODELS)
    def model(version: str) -> Model:
        while True:
            probes.beat()
            try:
                return fetch_model(settings, version)
            except Unreachable:
                probes.waiting_for_broker = True
                time.sleep(1)

    return model
