"""A trained model: one set of weights per class of machine, and one profile per asset."""

import hashlib
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct

from millwatch.pipeline.detectors.window import Arrays, Plan, Weights
from millwatch.pipeline.packing import Format
from millwatch.schemas.errors import Refusal
from millwatch.schemas.model import Manifest

_MAGIC = b"MILLWATCH MODEL\n"
_DIGEST_BYTES = 32  # SHA-256
_NAME_DIGITS = 12  # of a hash that people read: 48 bits


class MachineClass(Struct, dict=True):
    """Assets with the same sensors and rate. Treat it as frozen: `key` is computed once."""

    plan: Plan
    timezone: str  # of its clock cycles
    detectors: tuple[str, ...]  # those whose scores count
    weights: dict[str, Weights] = {}  # of the window detectors, by name
    cascade: bool = False
    units: dict[str, str] = {}
    manifest: Manifest = msgspec.field(default_factory=Manifest)
    profiles: dict[str, Arrays] = {}  # by asset: scaling, banks and calibration

    @property
    def sensors(self) -> tuple[str, ...]:
        return self.plan.sensors

    @property
    def step(self) -> int:
        return self.plan.step

    @cached_property
    def key(self) -> str:
        """Classes with one key can share a Scorer."""
        return hashlib.sha256(self.without_profiles().to_bytes()).hexdigest()[:_NAME_DIGITS]

    def without_profiles(self) -> "MachineClass":
        return msgspec.structs.replace(self, profiles={})

    def to_bytes(self) -> bytes:
        return _CLASS.pack(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "MachineClass":
        return _CLASS.unpack(data)


_CLASS = Format("a class of machines", MachineClass, version=1)
_CLASSES = Format("the model", list[MachineClass], version=1)


class Model:
    """What `fit` writes and `deploy` publishes."""

    def __init__(self, classes: list[MachineClass]) -> None:
        self.classes = classes

    @cached_property
    def version(self) -> str:
        """A hash of the content."""
        return hashlib.sha256(_CLASSES.pack(self.classes)).hexdigest()[:_NAME_DIGITS]

    def to_bytes(self) -> bytes:
        body = _CLASSES.pack(self.classes)
        return _MAGIC + hashlib.sha256(body).digest() + body

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        if not data.startswith(_MAGIC):
            raise Refusal("this is not a Millwatch model: make one with `millwatch fit`")
        start = len(_MAGIC) + _DIGEST_BYTES
        digest, body = data[len(_MAGIC) : start], data[start:]
        if hashlib.sha256(body).digest() != digest:
            raise Refusal("the model is damaged (its checksum is wrong): copy or fit it again")
        model = cls(_CLASSES.unpack(body))
        model.version = digest.hex()[:_NAME_DIGITS]
        return model

    def save(self, path: Path | str) -> None:
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(self.to_bytes())
        except OSError as error:
            raise Refusal(f"cannot write the model to {path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: Path | str) -> "Model":
        try:
            return cls.from_bytes(Path(path).read_bytes())
        except OSError as error:
            raise Refusal(f"cannot read the model {path}: {error.strerror}") from None
        except Refusal as refusal:
            raise Refusal(f"{path}: {refusal}") from None
