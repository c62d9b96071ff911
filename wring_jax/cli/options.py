"""Options that several commands share, so that their names and meanings agree."""

from pathlib import Path
from typing import Annotated

import typer

Labels = Annotated[Path | None, typer.Option(help="Table of labels: CSV, TSV, .xlsx or Parquet.")]
Model = Annotated[
    str | None,
    typer.Option(help="Hugging Face name or local folder. Default: the store's, or google/siglip-base-patch16-224."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace output that exists already.")]
OutFile = Annotated[Path, typer.Option("--out", "-o", help="File to write.")]
OutFolder = Annotated[Path, typer.Option("--out", "-o", help="Folder to write into.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of every random draw.")]
SkipCorrupt = Annotated[bool, typer.Option("--skip-corrupt", help="Leave out unreadable images, and list them.")]
Distributed = Annotated[bool, typer.Option("--distributed", help="Share the work between hosts (jax.distributed).")]


def comma_list(*texts: str | None) -> list[str]:
    return [item.strip() for text in texts for item in (text or "").split(",") if item.strip()]
