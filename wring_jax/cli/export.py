"""`wring export`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from wring_jax.cli import options
from wring_jax.cli.startup import start_jax

_USES = {
    "matrix": "Search with queries @ M.",
    "checkpoint": "Embed queries with this model. Its image embeddings are unchanged, so the index stays.",
    "onnx": "Its input is 'queries', float32 of shape (batch, dimensions), and its output is 'debiased'.",
}


def command(
    debiaser: Annotated[Path, typer.Argument(help="A file from wring fit.")],
    format: Annotated[
        str, typer.Option(help="onnx; or, for a linear edit, matrix (a .npy) or checkpoint (a Hugging Face model).")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="File to write; for a checkpoint, a folder.")],
    edit_named: Annotated[
        bool, typer.Option("--edit-named", help="Accept that it edits queries that name a group: 'a female doctor'.")
    ] = False,
    model: Annotated[str | None, typer.Option(help="For a checkpoint: the model, if not the debiaser's own.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a debiaser in a form that runs without JAX."""
    start_jax()
    from wring_jax.deploy.debiaser import load_debiaser

    load_debiaser(debiaser).export(out, cast(Any, format), edit_named=edit_named, model=model, overwrite=overwrite)
    print(f"Wrote {out}. {_USES[format]}")
    if edit_named:
        print("It edits every query, even one that asks for a group, such as 'a female doctor'. Send those past it.")
