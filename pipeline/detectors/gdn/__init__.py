"""`gdn`: a forecast from each sensor's neighbours in a learned graph."""

from millwatch.pipeline.detectors.gdn.detector import Gdn

__all__ = ["Gdn"]
