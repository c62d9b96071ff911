"""Debiasing the first layer of a contextual model."""

from pathlib import Path
from typing import Any

import numpy as np

from wring_jax.files import refuse_existing
from wring_jax.words.concepts import Concept
from wring_jax.words.debiasing import WordEdit, fit, method_name
from wring_jax.words.io.tables import read_token_table


def debias_model(
    model: str | Path, method: str, *concepts: Concept, out: str | Path, overwrite: bool = False, **options: Any
) -> WordEdit:
    """Edit a Hugging Face model's token table, and save a checkpoint that transformers loads (Dev et al. 2020).

    The edit is fitted on the rows of whole words, not rescaled, and applied to every token. An output layer that is
    tied to the table changes with it; nothing else does, so later layers can rebuild the direction. Hard debiasing
    works on unit rows, and each row then gets its old length back. The options are those of `fit`.
    """
    out, hard = Path(out), method_name(method) == "hard"
    refuse_existing([out / "config.json"], overwrite)
    table = read_token_table(model)
    refuse_existing([out / path for path in table.copy_files()], overwrite)
    edit = fit(table.whole_words(), method, *concepts, normalize=hard, **options)
    tokens = table.every_token()
    edited = edit(tokens).matrix
    table.save_model(edited * np.linalg.norm(tokens.matrix, axis=1, keepdims=True) if hard else edited, out)
    return edit
