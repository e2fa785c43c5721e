"""`self-isolation-ae`: self-isolation patterns, judged by an autoencoder."""

from millwatch.pipeline.detectors.self_isolation_ae.detector import SelfIsolationAe

__all__ = ["SelfIsolationAe"]
