"""The three time scales, and which of their patches a score covers."""

from dataclasses import dataclass

import numpy as np

SCALES = ((2, 1), (4, 2), (6, 3))  # each patch's length and stride, as in the paper
LENGTH = 12
STRIDE = 4  # a window's score covers the patches that end in its newest STRIDE rows
WIDTH = 16  # of an embedding and a code
FIRST_CODES, MOST_CODES = 32, 128
NEIGHBOURS = 10


@dataclass(frozen=True)
class Additions:
    """What the article adds to the paper. docs/detectors.md has the measurement of each."""

    kmeans_start: bool = True
    moving_average: bool = True  # codes follow their embeddings; otherwise, their gradient
    reset: bool = True  # a code that is no longer used starts again
    growth: bool = True  # from FIRST_CODES; otherwise all MOST_CODES from the start
    attention: bool = False  # within each scale, then across them
    variable_weights: bool = False
    neighbour_mix: bool = False  # 0.6/0.4 with z's nearest codes, in place of the memory score


def patch_rows(size: int, stride: int) -> np.ndarray:
    """(patches, size): the rows of each patch, oldest first. The last ends at the newest row."""
    firsts = np.arange(LENGTH - size, -1, -stride)[::-1]
    return firsts[:, None] + np.arange(size)


def newest(stride: int) -> int:
    """How many of a scale's patches a score covers."""
    return -(-STRIDE // stride)


# The scale of each embedding that the exported network returns for a sensor.
SCALE_OF = np.repeat(np.arange(len(SCALES)), [newest(stride) for _, stride in SCALES])
