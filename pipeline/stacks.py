"""Arrays of like assets, stacked along a first axis of slots so that one kernel serves them all."""

import numpy as np

from millwatch.pipeline.detectors.window import Arrays


def record(**fields: str | tuple[str, int]) -> np.dtype:
    """A record type that kernels read by field name, whatever the number of sensors."""
    return np.dtype(
        [
            (name, *kind) if isinstance(kind, tuple) else (name, kind)
            for name, kind in fields.items()
        ],
        align=True,
    )


def as_bytes(records: np.ndarray) -> np.ndarray:
    """Records as a plain array, for a profile. `array.view(dtype)` gives them back."""
    return records.view(np.uint8)


def section(profile: Arrays, name: str) -> Arrays:
    """The arrays that a profile keeps under `name/`."""
    prefix = f"{name}/"
    return {key[len(prefix) :]: array for key, array in profile.items() if key.startswith(prefix)}


def filed(name: str, arrays: Arrays) -> Arrays:
    """The inverse of `section`."""
    return {f"{name}/{key}": array for key, array in arrays.items()}


class Stack(dict[str, np.ndarray]):
    """Named arrays that grow to hold any slot. Growing replaces them: keep no references."""

    def put(self, slot: int, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            stacked = self.get(name)
            if stacked is None or slot >= len(stacked):
                grown = np.zeros((slot + slot // 2 + 1, *np.shape(array)), array.dtype)
                if stacked is not None:
                    grown[: len(stacked)] = stacked
                stacked = self[name] = grown
            stacked[slot] = array

    def dump(self, slot: int) -> list[bytes]:
        return [stacked[slot : slot + 1].tobytes() for stacked in self.values()]

    def load(self, slot: int, parts: list[bytes]) -> None:
        """An empty part leaves its array as it is."""
        for stacked, part in zip(self.values(), parts, strict=True):
            if part:
                bits = stacked[slot : slot + 1].reshape(-1).view(np.uint8)
                bits[:] = np.frombuffer(part, np.uint8)
