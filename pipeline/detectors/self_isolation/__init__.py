"""`self-isolation`: a memory of how a window's rows stand apart from each other."""

from millwatch.pipeline.detectors.self_isolation.detector import SelfIsolation

__all__ = ["SelfIsolation"]
