"""Turns rows into scores and alert transitions, for many assets of one class at once."""

from millwatch.pipeline.scorer.scorer import Scorer

__all__ = ["Scorer"]
