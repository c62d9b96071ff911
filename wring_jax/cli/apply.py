"""`wring apply`."""

from pathlib import Path
from typing import Annotated

import typer

from wring_jax.cli import options
from wring_jax.cli.startup import start_jax
from wring_jax.errors import InputError
from wring_jax.files import atomic_write, refuse_existing


def command(
    debiaser: Annotated[Path, typer.Argument(help="A file from wring fit.")],
    queries: Annotated[str, typer.Argument(help="A .txt, table, .npy or store of queries.")],
    out: options.OutFile,
    strength: Annotated[float | None, typer.Option(help="From 0 to 1. Default: the debiaser's own.")] = None,
    edit_named: Annotated[
        bool, typer.Option("--edit-named", help="Edit even the queries that name a group, such as 'a female doctor'.")
    ] = False,
    skip: Annotated[list[str] | None, typer.Option(help="A concept to leave alone, whatever the queries say.")] = None,
    texts: Annotated[Path | None, typer.Option(help="A .txt or table with the text of each vector, in order.")] = None,
    words: options.Words = None,
    model: options.Model = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Debias queries with a saved debiaser, into a .npy with a row for each."""
    if out.suffix.lower() != ".npy":
        raise InputError(f"{out}: the vectors are written in NumPy's format. Give a name that ends in .npy.")
    refuse_existing([out], overwrite)
    start_jax()
    import numpy as np

    from wring_jax.deploy.debiaser import load_debiaser

    vectors = load_debiaser(debiaser).apply(
        queries,
        texts=texts,
        words=options.group_words(words),
        skip=options.comma_list(*skip or ()),
        strength=strength,
        edit_named=edit_named,
        model=model,
    )
    with atomic_write(out) as scratch, scratch.open("wb") as file:
        np.save(file, vectors)
    print(f"Wrote {out}: {len(vectors):,} queries, {vectors.shape[1]} dimensions.")
