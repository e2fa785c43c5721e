"""What `fit` prints: what it chose and why, and what the model can see."""

from rich.console import RenderableType
from rich.text import Text

from millwatch.pipeline.model import Model


def describe(model: Model) -> RenderableType:
    return Text(
        "\n".join(f"{len(m.profiles)} assets: {', '.join(m.detectors)}" for m in model.classes)
    )
