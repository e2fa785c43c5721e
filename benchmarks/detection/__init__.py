"""Every detector on every labelled set, beside other projects' detectors."""
