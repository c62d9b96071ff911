"""The tables that the views save, as CSV."""

import io

import numpy as np
import pandas as pd

from wring_jax import limits
from wring_jax.data.tabular.tables import write_csv
from wring_jax.explorer.search import Comparison
from wring_jax.words import WordVectors

# The file passes through the browser's memory as one string.
_MOST_NUMBERS = 10_000_000


def vectors_csv(vectors: WordVectors, words: list[str]) -> str:
    """A row for each word: the word, then its coordinates."""
    remedy = "Save the words shown, or write them all with wring words debias."
    limits.check(len(words) * vectors.matrix.shape[1], _MOST_NUMBERS, "numbers to save", remedy)
    table = pd.DataFrame(vectors.matrix[vectors.rows(words)]).rename(columns=lambda axis: f"x{axis + 1}")
    table.insert(0, "word", words)
    return _csv(table)


def shares_csv(found: Comparison, settings: dict[str, object]) -> str:
    """A row for each group of each concept, with its shares and the counts behind them."""
    parts = {name: each.table.join(each.counts.add_suffix("_count")) for name, each in found.shares.items()}
    return _csv(pd.concat(parts, names=["concept", "group"]).reset_index().assign(**settings))


def top_csv(found: Comparison, ids: np.ndarray, settings: dict[str, object]) -> str:
    """A row for each rank, with the image there before and after."""
    table = {"rank": np.arange(len(found.before)) + 1, "before": ids[found.before], "after": ids[found.after]}
    return _csv(pd.DataFrame(table).assign(**settings))


def _csv(table: pd.DataFrame) -> str:
    write_csv(table, text := io.StringIO())  # type: ignore[arg-type]
    return text.getvalue()
