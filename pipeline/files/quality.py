"""Quality and validity columns. 0 is good in some dialects and bad in others."""

import re
from collections import Counter

import numpy as np
import polars as pl

from millwatch.pipeline.files.vocabulary import VALIDITY, key

GOOD, BAD = -1.0, -2.0  # for words and empty cells; no dialect has these codes
DA_GOOD = (192, 255)  # OPC DA and Ignition
UA_UNCERTAIN = 1 << 30  # OPC UA: this bit or the one above it marks a doubtful value
_GOOD_WORD = r"(?i)^(good|ok|valid|true|normal|gut|g$|y$|yes|$)"
_BAD_WORD = r"(?i)^(bad|uncertain|invalid|questionable)"
MAX_CODES = 1000  # distinct ones that are counted


def looks_like_quality(name: str, cells: list[str]) -> bool:
    """In a wide file, as against a product's quality or a pump's status."""
    if key(name).endswith("validity") or any(re.match(r"(?i)good", text) for text in cells):
        return True
    codes = all(text.isdigit() or re.match(_BAD_WORD, text) for text in cells)
    return codes and 2 * cells.count("192") > len(cells)


class Quality:
    """One column. Its dialect is told from all the codes in the file."""

    def __init__(self, name: str) -> None:
        self._validity = VALIDITY.fullmatch(key(name)) is not None or "validity" in key(name)
        self._codes = Counter[float]()

    def read(self, cells: pl.Series) -> np.ndarray:
        text = pl.col("text").cast(pl.String).str.normalize("NFKC").str.strip_chars().fill_null("")
        hexadecimal = text.str.extract("^0x(.*)").str.to_integer(base=16, strict=False)
        number = pl.coalesce(text.cast(pl.Float64, strict=False), hexadecimal).abs()
        word = pl.when(text.str.contains(_GOOD_WORD)).then(GOOD).otherwise(BAD)
        codes = cells.to_frame("text").select(pl.coalesce(number.fill_nan(BAD), word)).to_series()
        if len(self._codes) < MAX_CODES:
            self._codes.update(dict(codes.filter(codes >= 0).value_counts().rows()))
        return codes.to_numpy()

    def good(self, codes: np.ndarray) -> np.ndarray:
        if any(DA_GOOD[0] <= code <= DA_GOOD[1] for code in self._codes):
            good = (codes >= DA_GOOD[0]) & (codes <= DA_GOOD[1])
        elif self._validity:
            good = codes == max(
                (c for c in self._codes if c), key=self._codes.__getitem__, default=1
            )
        elif any(code >= UA_UNCERTAIN for code in self._codes):
            good = (codes >= 0) & (codes < UA_UNCERTAIN)
        else:  # most of a historian's readings are good
            good = codes == max(self._codes, key=self._codes.__getitem__, default=0)
        return good | (codes == GOOD)
