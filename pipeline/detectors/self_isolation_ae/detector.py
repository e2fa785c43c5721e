"""The detector: what runs in the worker."""

from collections.abc import Sequence

import numpy as np

from millwatch.pipeline.detectors.isolation import IsolationDetector
from millwatch.pipeline.detectors.window import Arrays, Plan, Series, Weights
from millwatch.pipeline.networks.session import Session


class SelfIsolationAe(IsolationDetector):
    """Can a small autoencoder rebuild the way this window's rows stand apart from each other?

    It sees the patterns of `self-isolation`, with a network that the fleet shares in place of each
    asset's memory. Its state is far smaller, but only its scaling and water line adapt.
    """

    name = "self-isolation-ae"
    needs_torch = True

    def __init__(self, plan: Plan, weights: Weights) -> None:
        super().__init__(plan, weights)
        self._rebuild = Session(weights.networks["network"])

    @classmethod
    def train(cls, plan: Plan, fleet: Sequence[Series], start: Weights | None = None) -> Weights:
        from millwatch.pipeline.detectors.self_isolation_ae.network import train

        return train(cls.name, plan, fleet, start)

    def settle(self, state: Arrays, patterns: np.ndarray) -> np.ndarray:
        return self.distance(state, np.zeros(len(patterns), np.int64), patterns)

    def distance(self, state: Arrays, slot: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        return np.abs(self._rebuild(patterns)[0] - patterns).sum(1, dtype=np.float64)
