"""Word lists padded to a few fixed lengths, so that another word in a list does not mean another compilation."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float


def bucket(size: int) -> int:
    return max(64, 1 << (size - 1).bit_length())


def pad(array: np.ndarray, size: int | None = None) -> np.ndarray:
    padded = np.zeros((size or bucket(len(array)), *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def stack_sets(
    sets: Sequence[Float[np.ndarray, "_ dim"]],
) -> tuple[Float[np.ndarray, "rows dim"], Float[np.ndarray, "rows sets"]]:
    """All the sets' rows in float64, padded, and a column for each set that marks its rows."""
    members = np.repeat(np.eye(len(sets)), [len(rows) for rows in sets], axis=0)
    return pad(np.concatenate(sets, dtype=np.float64)), pad(members)
