"""`cyfa-spectral`: reconstruction over a sensor graph that also aligns spectra."""

from millwatch.pipeline.detectors.cyfa_spectral.detector import CyfaSpectral

__all__ = ["CyfaSpectral"]
