"""`kda`: a student network that can imitate its teacher only on normal windows."""

from millwatch.pipeline.detectors.kda.detector import Kda

__all__ = ["Kda"]
