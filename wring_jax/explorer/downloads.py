"""The tables that the views save, as CSV."""

import io

import numpy as np
import pandas as pd

from wring_jax import limits
from wring_jax.data.tabular.tables import write_csv
from wring_jax.explorer.search import Comparison
from wring_jax.words import WordVectors, repeats

# The file passes through the browser's memory as one string.
_MOST_NUMBERS = 10_000_000


def vectors_csv(vectors: WordVectors, words: list[str]) -> str:
    """A row for each word: the word, then its coordinates."""
    remedy = "Save the words shown, or write them all with wring words debias."
    limits.check(len(words) * vectors.matrix.shape[1], _MOST_NUMBERS, "numbers to save", remedy)
    table = pd.DataFrame(vectors.matrix[vectors.rows(words)]).rename(columns=lambda axis: f"x{axis + 1}")
    table.insert(0, "word", words)
    repeats.remember(vectors)
    return csv_text(table)


def shares_table(comparison: Comparison) -> pd.DataFrame:
    """A row for each group of each concept, with its shares and the counts behind them."""
    tables = {name: each.table.join(each.counts.add_suffix("_count")) for name, each in comparison.shares.items()}
    return pd.concat(tables, names=["concept", "group"]).reset_index()


def top_table(comparison: Comparison, ids: np.ndarray) -> pd.DataFrame:
    """A row for each rank, with the image there before and after."""
    before, after = ids[comparison.before], ids[comparison.after]
    return pd.DataFrame({"rank": np.arange(len(before)) + 1, "before": before, "after": after})


def csv_text(table: pd.DataFrame) -> str:
    write_csv(table, text := io.StringIO())  # type: ignore[arg-type]
    return text.getvalue()
