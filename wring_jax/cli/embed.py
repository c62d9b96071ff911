"""`wring embed`: images or text into a store."""

from typing import Annotated

import typer

from wring_jax.cli import options, startup
from wring_jax.errors import InputError
from wring_jax.files import refuse_existing


def command(
    source: Annotated[
        str, typer.Argument(help="Image folder, known data set, tfds:NAME, file of queries, or table of texts.")
    ],
    out: options.OutFile,
    labels: options.Labels = None,
    id_column: options.IdColumn = None,
    text_column: options.TextColumn = None,
    model: options.Model = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Embed only the first rows.")] = None,
    dtype: Annotated[str, typer.Option(help="float32, or bfloat16 for accelerators.")] = "float32",
    skip_corrupt: options.SkipCorrupt = False,
    overwrite: options.Overwrite = False,
    distributed: options.Distributed = False,
) -> None:
    """Embed images or text into a Parquet store. An interrupted run continues where it stopped."""
    if out.suffix.lower() != ".parquet":
        raise InputError(f"{out}: a store is a Parquet file. Give it a name that ends in .parquet.")
    refuse_existing([out], overwrite)
    startup.start_jax(distributed)
    from wring_jax import devices
    from wring_jax.data.text.queries import never_a_phrase
    from wring_jax.embedding.pipeline import embed

    store = embed(
        never_a_phrase(source),
        labels,
        model=model,
        limit=limit,
        skip_corrupt=skip_corrupt,
        dtype=dtype,
        progress=True,
        id_column=id_column,
        text_column=text_column,
    )
    if devices.is_leader():
        store.save(out, overwrite=overwrite)
        rows, width = store.embeddings.shape
        if store.matched:
            print(store.matched)
        print(f"Wrote {out}: {rows:,} x {width} embeddings of {store.kind}, from {store.model}.")
