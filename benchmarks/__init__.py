"""Millwatch beside its alternatives, in one run on one input."""
