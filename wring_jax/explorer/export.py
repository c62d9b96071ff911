"""Word vectors as a CSV file, which the browser saves."""

import io
import itertools
from typing import Any

import pandas as pd
from bokeh.models import CustomJS

from wring_jax import limits
from wring_jax.data.tabular.tables import write_csv
from wring_jax.words import WordVectors

# The file passes through the browser's memory as one string.
_MOST_NUMBERS = 10_000_000
_SAVE = """
const link = document.createElement("a")
link.href = URL.createObjectURL(new Blob([cb_obj.tags[1]], {type: "text/csv"}))
link.download = "debiased.csv"
link.click()
URL.revokeObjectURL(link.href)
"""


class Export:
    """`holder` is any model on the page. Its tags carry the file, after a count that makes each export a change."""

    def __init__(self, holder: Any) -> None:
        self._holder, self._count = holder, itertools.count()
        holder.js_on_change("tags", CustomJS(code=_SAVE))

    def send(self, vectors: WordVectors, words: list[str]) -> None:
        """A row for each word: the word, then its coordinates."""
        remedy = "Export the words shown, or write them all with wring words debias."
        limits.check(len(words) * vectors.matrix.shape[1], _MOST_NUMBERS, "numbers to export", remedy)
        table = pd.DataFrame(vectors.matrix[vectors.rows(words)]).rename(columns=lambda axis: f"x{axis + 1}")
        table.insert(0, "word", words)
        write_csv(table, text := io.StringIO())  # type: ignore[arg-type]
        self._holder.tags = [next(self._count), text.getvalue()]
