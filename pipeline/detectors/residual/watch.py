"""The residual detector's state for many assets, and its findings in words."""

import numpy as np

from millwatch.pipeline.detectors.residual import scoring
from millwatch.pipeline.detectors.residual.scoring import Findings
from millwatch.pipeline.detectors.window import Arrays, Plan
from millwatch.pipeline.stacks import Stack


class Residuals:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.fitted = Stack()
        self.state = Stack()

    def put(self, slot: int, profile: Arrays) -> None:
        habits = profile["habits"].view(scoring.HABIT)
        self.fitted.put(
            slot,
            shapes=profile["shapes"],
            widths=profile["widths"],
            forecasts=profile["forecasts"],
            relations=profile["relations"],
            limits=profile["limits"].view(scoring.LIMITS),
            habits=habits,
        )
        sensors = np.zeros(len(habits), scoring.SENSOR)
        sensors["wander"] = habits["wander_start"]
        self.state.put(
            slot,
            channels=np.zeros((len(habits), len(scoring.CHANNELS)), scoring.CHANNEL),
            sensors=sensors,
            assets=np.zeros((), scoring.ASSET),
        )

    def score(
        self,
        slots: np.ndarray,
        scaled: np.ndarray,
        doubted: np.ndarray,
        phases: np.ndarray,
        fresh: np.ndarray,
        suppressed: np.ndarray,
    ) -> Findings:
        score, news, blame, expected, band, steady = np.empty((6, *scaled.shape), np.float32)
        residuals = np.empty((*scaled.shape, len(scoring.CHANNELS)), np.float32)
        view = np.empty(scaled.shape, np.uint8)
        findings = Findings(score, news, view, blame, residuals, expected, band, steady)
        rows = slots, scaled, doubted, phases, fresh, suppressed
        scoring.score_rows(*self.fitted.values(), *self.state.values(), *rows, findings)
        return findings

    def hold(self, slots: np.ndarray, held: np.ndarray) -> None:
        """Stop or resume learning, for an alert that another detector raised."""
        self.state["assets"]["held"][slots] = held

    def distrust(self, slot: int, sensor: int) -> None:
        """This sensor is in an open alert: do not take its next value as its new level."""
        self.state["sensors"]["score"][slot, sensor] = 1.0

    def explain(self, slot: int, findings: Findings, row: int, sensor: int) -> str:
        names = self._plan.sensors
        channel, view = divmod(int(findings.view[row, sensor]), len(scoring.VIEWS))
        if view == scoring.SPREAD:
            return f"{names[sensor]} has been noisier than usual for {self._span(view)}"
        if view == scoring.DRIFT:
            return f"{names[sensor]} has drifted far from where the history had it"
        side = "above" if findings.residuals[row, sensor, channel] > 0 else "below"
        if channel == scoring.LEVEL:
            what = "its usual level"
        elif channel == scoring.FORECAST:
            what = "what the rows before it predict"
        else:
            weights = np.abs(self.fitted["relations"][slot, sensor])
            peers = [names[i] for i in np.argsort(-weights)[:2] if weights[i] > weights.max() / 2]
            what = f"its usual relation to {' and '.join(peers)}" if peers else "its usual level"
        lasting = "" if view == scoring.ROW else f", on average over {self._span(view)}"
        return f"{names[sensor]} is {side} {what}{lasting}"

    def _span(self, view: int) -> str:
        spans = {scoring.SHORT: scoring.SHORT_ROWS, scoring.LONG: scoring.LONG_ROWS}
        return self._plan.duration(spans.get(view, scoring.SPREAD_ROWS))
