"""Runs of equal consecutive values, which let a streaming stage handle many rows in one array operation."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inspector_models.arrays import Bools, Ints


def find_runs(*columns: NDArray[Any]) -> list[slice]:
    """Return the maximal row ranges in which every one of the equally long `columns` is constant."""
    first_column, *other_columns = columns
    has_changed = first_column[1:] != first_column[:-1]
    for column in other_columns:
        has_changed |= column[1:] != column[:-1]
    boundaries = [0, *(has_changed.nonzero()[0] + 1).tolist(), len(first_column)]
    return [slice(start, stop) for start, stop in pairwise(boundaries) if start < stop]


def compute_run_lengths(flags: Bools, initial_length: int | Ints) -> Ints:
    """Return the number of consecutive True `flags` that end at each index of the last axis.

    `initial_length` is the length of the run that ended just before the first flag, in an earlier chunk.
    """
    indices = np.arange(flags.shape[-1])
    lengths: Ints = indices - np.maximum.accumulate(np.where(flags, -1 - initial_length, indices), axis=-1)
    return lengths
