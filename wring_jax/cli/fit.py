"""`wring fit`."""

from typing import Annotated, cast

import typer

from wring_jax.cli import options
from wring_jax.cli.startup import start_jax
from wring_jax.files import refuse_existing


def command(
    gallery: options.Gallery,
    debias: Annotated[list[str], typer.Option(help="Concept to debias. A+B: both at once. A:B: crossed.")],
    out: options.OutFile,
    method: Annotated[
        str, typer.Option(help="The method. Settings follow a colon, as in wring:text.")
    ] = "wring-nearest",
    labels: options.Labels = None,
    id_column: options.IdColumn = None,
    embedding_column: options.EmbeddingColumn = None,
    text_column: options.TextColumn = None,
    directions: options.Directions = "mean",
    top_k: options.TopK = None,
    strength: options.Strength = 1.0,
    keep: options.Keep = None,
    target: options.Target = None,
    min_group: Annotated[
        int | None, typer.Option(help="Pool groups with fewer rows. Default: as an audit does.")
    ] = None,
    prompts: options.Prompts = None,
    pseudo_label: options.PseudoLabel = None,
    words: options.Words = None,
    seed: options.Seed = 0,
    model: options.Model = None,
    skip_corrupt: options.SkipCorrupt = False,
    include_gallery: Annotated[
        bool, typer.Option("--include-gallery", help="Save even a debiaser that holds the gallery's embeddings.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a debiaser on a gallery and save it, for `wring apply` or `wring export`."""
    refuse_existing([out], overwrite)
    start_jax()
    from wring_jax.deploy.fitting import fit
    from wring_jax.methods.base import Directions

    debiaser = fit(
        gallery,
        debias=",".join(debias),
        method=method,
        labels=labels,
        id_column=id_column,
        embedding_column=embedding_column,
        text_column=text_column,
        directions=cast(Directions, directions),
        top_k=top_k,
        strength=strength,
        keep=options.comma_list(*keep or ()),
        target=target,
        min_group=min_group,
        prompts=prompts,
        pseudo_label=pseudo_label,
        words=options.group_words(words),
        seed=seed,
        model=model,
        skip_corrupt=skip_corrupt,
        progress=True,
    )
    debiaser.save(out, overwrite, include_gallery=include_gallery)
    if matched := debiaser.record["matched"]:
        print(matched)
    if guesses := debiaser.record["pseudo_labels"]:
        from wring_jax.report.finding import describe_guesses

        print(*describe_guesses(guesses), sep="\n")
    print(f"Wrote {out}: {debiaser}")
