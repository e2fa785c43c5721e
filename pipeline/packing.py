"""Typed records with numpy arrays as versioned MessagePack: for state and internal topics."""

from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from millwatch.schemas.errors import Refusal

T = TypeVar("T")


def _pack_array(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _unpack_array(_: type, packed: Any) -> np.ndarray:
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()


class Format(Generic[T]):
    """One stored format. The first byte of every value is its version."""

    def __init__(self, name: str, record: type[T], version: int) -> None:
        self._name = name
        self._version = bytes([version])
        self._encoder = msgspec.msgpack.Encoder(enc_hook=_pack_array)
        self._decoder = msgspec.msgpack.Decoder(record, dec_hook=_unpack_array)

    def pack(self, record: T) -> bytes:
        return self._version + self._encoder.encode(record)

    def unpack(self, data: bytes) -> T:
        if data[:1] != self._version:
            raise Refusal(
                f"{self._name} has format version {int.from_bytes(data[:1])}, and this Millwatch "
                f"reads version {self._version[0]}: run the release that wrote it, or a later one"
            )
        try:
            return self._decoder.decode(memoryview(data)[1:])
        except msgspec.DecodeError as error:
            raise Refusal(f"{self._name} is damaged: {error}") from None
