"""`usad`: two autoencoders, trained against each other."""

from millwatch.pipeline.detectors.usad.detector import Usad

__all__ = ["Usad"]
