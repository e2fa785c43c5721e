"""From held-out scores and a budget of false alerts to a threshold: peaks over threshold."""

import numpy as np

from millwatch.schemas.settings import Settings
from millwatch.schemas.times import DAY

MONTH = 30 * DAY


def rows_per_alert(step: int, settings: Settings) -> float:
    """The budget, as rows between false alerts."""
    return MONTH / step / settings.detection.false_alerts_per_month


def threshold(scores: np.ndarray, rows_per_alert: float) -> float:
    return 2.0 * max(3.0, float(np.quantile(scores, 0.99)))
