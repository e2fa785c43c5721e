"""`cyfa-phase`: contrastive features, compared with the prototypes of the cycle's phase."""

from millwatch.pipeline.detectors.cyfa_phase.detector import CyfaPhase

__all__ = ["CyfaPhase"]
