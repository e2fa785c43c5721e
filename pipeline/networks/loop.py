"""Seeded training, on a GPU if there is one."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch.optim.adamw import adamw

from millwatch.schemas.errors import Refusal

FINE_TUNING_RATE = 0.1  # of the first training's learning rate, as COMET's article advises
SENSOR_WINDOWS = 1024  # in one step: 128 windows of a pump's 8 sensors


@contextmanager
def seeded(seed: int) -> Iterator[torch.device]:
    """Gives the device to train on. The same seed, data and device give the same weights."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[]))
        # Threads change the order of sums, and these networks are too small to gain from them.
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            was = torch.are_deterministic_algorithms_enabled()
            undo.callback(torch.use_deterministic_algorithms, was)
            torch.use_deterministic_algorithms(True, warn_only=True)
        torch.default_generator.manual_seed(seed)  # networks start on the CPU, then move
        yield device


def tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(array)).to(device)


def batch_size(sensors: int, most: int) -> int:
    """Windows in a step of a network that runs per sensor: a wide machine's each teach more."""
    return max(8, min(most, SENSOR_WINDOWS // sensors))


def schedule(step: int, steps: int, warm_up: float = 0.05) -> float:
    """A factor for the learning rate: a linear rise, then half a cosine down to zero."""
    rise = min(1.0, (step + 1) / max(1.0, warm_up * steps))
    return rise * 0.5 * (1 + math.cos(math.pi * step / steps))


class AdamW:
    """torch's AdamW through its functional form: the class spends seconds importing a compiler."""

    def __init__(self, parameters: Iterable[torch.Tensor], rate: float, decay: float = 0.01):
        self._parameters = [p for p in parameters if p.requires_grad]
        self._rate = rate
        self._decay = decay
        self._means = [torch.zeros_like(p) for p in self._parameters]
        self._squares = [torch.zeros_like(p) for p in self._parameters]
        self._steps = [torch.zeros((), device=p.device) for p in self._parameters]

    def descend(self, loss: torch.Tensor, factor: float = 1.0, clip: float = 1.0) -> None:
        """One step down `loss`, with the gradient's norm held to `clip`."""
        if not torch.isfinite(loss):
            raise Refusal("training diverged: fit again without this detector, or on other rows")
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        norm = torch.nn.utils.get_total_norm(gradients)
        scale = (clip / (norm + 1e-6)).clamp(max=1.0)
        with torch.no_grad():
            adamw(
                self._parameters,
                [(gradient * scale).contiguous() for gradient in gradients],
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._rate * factor,
                weight_decay=self._decay,
                eps=1e-8,
                maximize=False,
            )
