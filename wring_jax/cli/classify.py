"""`wring classify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wring_jax.cli import options
from wring_jax.cli.startup import start_jax
from wring_jax.errors import InputError
from wring_jax.files import atomic_write, refuse_existing

_CHECKPOINTS = ".checkpoints"
_FILES = ("summary.csv", "groups.csv", "results.csv", "classification.json")


def command(
    gallery: options.Gallery,
    out: options.OutFolder,
    task: Annotated[str | None, typer.Option(help="Column that holds each image's true class.")] = None,
    debias: Annotated[
        list[str] | None, typer.Option(help="Concept to debias; repeat for separate runs. A+B: both at once.")
    ] = None,
    labels: options.Labels = None,
    id_column: options.IdColumn = None,
    embedding_column: options.EmbeddingColumn = None,
    text_column: options.TextColumn = None,
    classes: Annotated[
        Path | None, typer.Option(help="The classes' prompts (columns group and prompt) or embeddings (.npy, store).")
    ] = None,
    watch: options.Watch = None,
    methods: options.Methods = None,
    directions: options.Directions = "mean",
    bootstraps: options.Bootstraps = 100,
    reference: options.Reference = 0.2,
    split: options.Split = "holdout",
    cluster: options.Cluster = None,
    reference_set: options.ReferenceSet = None,
    seed: options.Seed = 0,
    min_group: options.MinGroup = None,
    prompts: options.Prompts = None,
    pseudo_label: Annotated[
        list[str] | None,
        typer.Option(help="Let the model label a concept, as age=young,old, into labels.csv. --task is then optional."),
    ] = None,
    model: options.Model = None,
    skip_corrupt: options.SkipCorrupt = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure zero-shot accuracy by group before and after debiasing, or let the model label a concept."""
    if bool(task) != bool(debias) or not (task or pseudo_label):
        raise InputError("Give --task with --debias, or --pseudo-label, or all three.")
    if wrong := [text for text in pseudo_label or () if "=" not in text]:
        raise InputError(f"--pseudo-label is {wrong[0]!r}. Write a concept and its groups, as in age=young,old.")
    refuse_existing([out / name for name in _FILES * bool(task) + ("labels.csv",) * bool(pseudo_label)], overwrite)
    start_jax()
    from wring_jax.audit.loop import clear_checkpoints
    from wring_jax.classification import zero_shot
    from wring_jax.classification.accuracy import classify
    from wring_jax.data.tabular.tables import write_csv
    from wring_jax.embedding.inputs import as_gallery

    store = as_gallery(
        gallery,
        labels,
        model=model,
        skip_corrupt=skip_corrupt,
        progress=True,
        id_column=id_column,
        embedding_column=embedding_column,
        text_column=text_column,
    )
    if store.matched:
        print(store.matched)
    for text in pseudo_label or ():
        store = zero_shot.pseudo_label(store, *text.split("=", 1), model=model, progress=True)
    if task:
        choices: dict[str, Any] = {
            "directions": directions,
            "split": split,
            "cluster": cluster,
            "reference_set": reference_set,
        }
        result = classify(
            store,
            task=task,
            debias=options.comma_list(*debias or ()),
            classes=classes,
            watch=None if watch is None else options.comma_list(*watch),
            methods=options.comma_list(*methods or ["projection,wring"]),
            bootstraps=bootstraps,
            reference=reference,
            seed=seed,
            min_group=min_group,
            prompts=prompts,
            model=model,
            checkpoints=out / _CHECKPOINTS,
            progress=True,
            **choices,
        )
        result.save(out, overwrite)
        clear_checkpoints(out / _CHECKPOINTS, result.run["identity"])
        print(result)
    if pseudo_label:
        with atomic_write(out / "labels.csv") as path:
            write_csv(store.labels.assign(id=store.ids).set_index("id").reset_index(), path)
        for column in store.labels.columns[-len(pseudo_label) :]:
            print(f"{column}: {', '.join(f'{g} {n:,}' for g, n in store.labels[column].value_counts().items())}")
    print(f"Wrote {out}")
