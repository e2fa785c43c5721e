"""What an empty cell in a wide file means: a slow tag's wait, or a value that is missing."""

import numpy as np
from numba import njit

from millwatch.pipeline.files.numbers import EMPTY

# A tag that has filled this share of its asset's rows, and this many, is expected in each.
REGULAR_SHARE, REGULAR_ROWS = 0.8, 10
DUE = 0.75  # of the tag's last interval; a row that comes sooner is another tag's


class Gaps:
    """Decides from earlier rows only. Rows must come in time order."""

    def __init__(self, assets: int, columns: int) -> None:
        self._state = np.zeros((assets, columns, 4), np.int64)

    def mark_missing(self, asset: np.ndarray, time: np.ndarray, values: np.ndarray) -> None:
        """Turn EMPTY into NaN, in place, where a regular tag was due."""
        _mark_missing(self._state, asset, time, values)


@njit(cache=True)
def _mark_missing(
    state: np.ndarray, asset: np.ndarray, time: np.ndarray, values: np.ndarray
) -> None:
    for row in range(len(time)):
        for column in range(values.shape[1]):
            own = state[asset[row], column]
            filled, waited, last, interval = own[0], own[1], own[2], own[3]
            if values[row, column] != EMPTY:
                own[0], own[2] = filled + 1, time[row]
                own[3] = (
                    time[row] - last if filled == 1 else min(time[row] - last, 2 * interval + 1)
                )
            elif (
                filled >= max(REGULAR_ROWS, REGULAR_SHARE * (filled + waited))
                and time[row] - last >= DUE * interval
            ):
                values[row, column] = np.nan
            elif filled:
                own[1] = waited + 1
