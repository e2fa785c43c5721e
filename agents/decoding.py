"""The decoder for each of the plant's topics."""

from millwatch.pipeline.formats.base import Decoder
from millwatch.pipeline.formats.native import NativeDecoder
from millwatch.pipeline.formats.timestamps import TimeReader
from millwatch.schemas.settings import Settings
from millwatch.schemas.sources import Source


def decoder_for(source: Source, settings: Settings) -> Decoder:
    return NativeDecoder(TimeReader(source.timezone or settings.timezone, source.time_unit))
