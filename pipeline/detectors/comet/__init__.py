"""`comet`: patches of three lengths, quantised with codebooks that follow drift."""

from millwatch.pipeline.detectors.comet.detector import Comet

__all__ = ["Comet"]
