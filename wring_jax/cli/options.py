"""Options that several commands share, so that their names and meanings agree."""

from pathlib import Path
from typing import Annotated

import typer

Labels = Annotated[Path | None, typer.Option(help="Table of labels: CSV, TSV, .xlsx or Parquet.")]
IdColumn = Annotated[
    str | None,
    typer.Option(help="Key that joins the labels: COLUMN, or LABELS_COLUMN=GALLERY_COLUMN; none for row order."),
]
EmbeddingColumn = Annotated[str | None, typer.Option(help="The gallery's column of vectors, if it has several.")]
TextColumn = Annotated[str | None, typer.Option(help="Embed this column of a table of texts; the rest are labels.")]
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

Gallery = Annotated[str, typer.Argument(help="A store, a .npy with --labels, or anything that embed takes.")]
Directions = Annotated[str, typer.Option(help="Source of group directions: mean, nearest, text or query-text.")]
TopK = Annotated[int | None, typer.Option(help="Results a query. Default: 1,000, or a tenth of the rows searched.")]
Strength = Annotated[float, typer.Option(help="Share of the edit to apply, from 0 to 1.")]
Keep = Annotated[list[str] | None, typer.Option(help="Concepts that the edit must leave alone: A,B.")]
Target = Annotated[
    list[str] | None,
    typer.Option(help="Shares wanted, not the gallery's own: gender=uniform, or gender=Female:0.6,Male:0.4."),
]
MinGroup = Annotated[
    int | None, typer.Option(help="Pool groups with fewer rows. Default: only if most replicates would lack one.")
]
Methods = Annotated[
    list[str] | None,
    typer.Option(help="Methods: A,B or module.Name. Settings follow a colon: wring:text. Default: projection,wring."),
]
Watch = Annotated[
    list[str] | None, typer.Option(help="Other concepts to measure: A,B. Default: all with up to 50 groups.")
]
Bootstraps = Annotated[int, typer.Option(help="Number of replicates.")]
Reference = Annotated[float, typer.Option(help="Share of rows whose labels the methods may use.")]
Split = Annotated[str, typer.Option(help="holdout; none (the whole gallery, once); or paper, a bootstrap.")]
Cluster = Annotated[str | None, typer.Option(help="Column that names the independent unit: a person, a product.")]
ReferenceSet = Annotated[
    str | None, typer.Option(help="With --split none: a labelled store for methods to learn from.")
]
Prompts = Annotated[Path | None, typer.Option(help="Table of your own prompts, with the columns group and prompt.")]
PseudoLabel = Annotated[
    list[str] | None,
    typer.Option(
        help="Let the model guess a concept: gender=Female,Male. Repeatable. True labels correct the guesses."
    ),
]
Words = Annotated[
    list[str] | None,
    typer.Option(help="More words that ask for a group: GROUP=WORD,WORD. Repeatable."),
]


def group_words(given: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for group, _, words in (text.partition("=") for text in given or ()):
        found.setdefault(group, []).extend(comma_list(words))
    return found


def comma_list(*texts: str | None) -> list[str]:
    return [item.strip() for text in texts for item in (text or "").split(",") if item.strip()]
