"""`wring audit`."""

import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

import typer

from wring_jax.cli import options
from wring_jax.cli.startup import start_jax
from wring_jax.errors import InputError, hide_warnings
from wring_jax.files import refuse_existing

_CHECKPOINTS = ".checkpoints"
_BREACH = 3


def command(
    gallery: options.Gallery,
    queries: Annotated[str, typer.Option(help="A .txt, table, .npy or store, or a named set such as queries:people.")],
    out: options.OutFolder,
    debias: Annotated[
        list[str] | None,
        typer.Option(
            help="Concept to debias; repeat for separate runs. A+B: both at once. A:B: crossed. None: measure."
        ),
    ] = None,
    labels: options.Labels = None,
    id_column: options.IdColumn = None,
    embedding_column: options.EmbeddingColumn = None,
    text_column: options.TextColumn = None,
    watch: options.Watch = None,
    methods: options.Methods = None,
    debiaser: Annotated[
        list[Path] | None,
        typer.Option(help="A file from wring fit, or a .npy of edited queries, to audit; repeatable."),
    ] = None,
    directions: options.Directions = "mean",
    top_k: Annotated[
        str | None,
        typer.Option(help="Results a query, or several: 10,100. Default: 1,000, or a tenth of the rows searched."),
    ] = None,
    bootstraps: options.Bootstraps = 100,
    reference: options.Reference = 0.2,
    split: options.Split = "holdout",
    cluster: options.Cluster = None,
    reference_set: options.ReferenceSet = None,
    seed: options.Seed = 0,
    strength: Annotated[
        float | None, typer.Option(help="How much of each edit, from 0 to 1. Default: all, or a debiaser's own.")
    ] = None,
    frontier: Annotated[bool, typer.Option("--frontier", help="Sweep the strength too, beside the oracle.")] = False,
    keep: options.Keep = None,
    target: options.Target = None,
    min_group: options.MinGroup = None,
    prompts: options.Prompts = None,
    pseudo_label: options.PseudoLabel = None,
    fail_above: Annotated[
        list[str] | None,
        typer.Option(
            help="Exit with status 3 if a named fix, or else the unedited search, is over: dp=0.05, race:dp=0.1."
        ),
    ] = None,
    fail_rise: Annotated[
        list[str] | None, typer.Option(help="Likewise, if a figure has risen by more than this since a stored run.")
    ] = None,
    since: Annotated[Path | None, typer.Option(help="For --fail-rise: the folder of the stored run.")] = None,
    scan: Annotated[bool, typer.Option("--scan", help="Scan for side effects that have no labels.")] = False,
    vocabulary: Annotated[str | None, typer.Option(help="Scan these concepts, in any form of --queries.")] = None,
    show_images: Annotated[bool, typer.Option("--show-images", help="Put the top images in the report.")] = False,
    images: Annotated[str | None, typer.Option(help="Show the top images, taking them from this source.")] = None,
    model: options.Model = None,
    skip_corrupt: options.SkipCorrupt = False,
    distributed: options.Distributed = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure retrieval bias before and after debiasing, and the side effects."""
    refuse_existing([out / name for name in ("summary.csv", "results.parquet", "run.json", "report.html")], overwrite)
    if since is not None and since.resolve() == out.resolve():
        raise InputError(f"{out} is both --since and --out, so a failed run would become the standard. Change --out.")
    _check_writable(out)
    start_jax(distributed)
    from wring_jax import devices, report
    from wring_jax.audit.api import run_audit
    from wring_jax.audit.loop import clear_checkpoints
    from wring_jax.embedding.inputs import as_gallery
    from wring_jax.report.gate import Gate

    gate = Gate.of(_limits(fail_above), _limits(fail_rise), since)
    if not (methods or debiaser):
        # A gate judges what is served, and with no fix named that is the unedited search.
        methods = ["baseline" if gate.limits or debias is None else "projection,wring"]
    if (out / _CHECKPOINTS).exists() and devices.is_leader():
        print("An earlier audit here did not finish. Its work is reused where the inputs match.", file=sys.stderr)
    choices: dict[str, Any] = {
        "directions": directions,
        "split": split,
        "cluster": cluster,
        "reference_set": reference_set,
    }
    reading: dict[str, Any] = {
        "model": model,
        "skip_corrupt": skip_corrupt,
        "id_column": id_column,
        "embedding_column": embedding_column,
        "text_column": text_column,
    }
    if limited := [limit.concept for limit in gate.limits if limit.concept]:
        named = options.comma_list(*debias or (), *watch or (), *keep or ())
        named += [text.partition("=")[0] for text in (*(target or ()), *(pseudo_label or ()))]
        _check_measured(limited, named, watch is None, gallery, labels, reading)
    result = run_audit(
        gallery,
        queries,
        debias=None if debias is None else options.comma_list(*debias),
        labels=labels,
        watch=None if watch is None else options.comma_list(*watch),
        methods=[*options.comma_list(*methods or ()), *map(_fix, debiaser or ())],
        top_k=top_k,
        bootstraps=bootstraps,
        reference=reference,
        seed=seed,
        strength=strength,
        frontier=frontier,
        keep=options.comma_list(*keep or ()),
        target=target,
        min_group=min_group,
        prompts=prompts,
        pseudo_label=pseudo_label,
        scan=vocabulary or scan,
        checkpoints=out / _CHECKPOINTS,
        progress=devices.is_leader(),
        **choices,
        **reading,
    )
    if not devices.is_leader():
        return
    checks = gate.checks(result)  # a refused gate saves nothing, and its next run reuses the checkpoints
    shown = as_gallery(gallery, labels, **reading) if show_images or images else None
    report.save_audit(result, out, gallery=shown, images=images, overwrite=overwrite)
    clear_checkpoints(out / _CHECKPOINTS, result.run["identity"])
    if matched := result.run["matched"]:
        print(matched)
    report.print_summary(result)
    print(f"Report: {out / 'report.html'}")
    if checks:
        breaches = [check.sentence for check in checks if not check.passed]
        for sentence in breaches:
            print(f"Breach: {sentence}")
        if breaches:
            print(f"The gate failed: {len(breaches)} of {len(checks)} figures are not within their limits.")
            raise typer.Exit(_BREACH)
        print("The gate passed.", *(check.sentence for check in checks), sep="\n  ")


def _check_writable(out: Path) -> None:
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Nothing can be written in {nearest} ({error.strerror}). Choose another --out.") from None


def _check_measured(
    limited: list[str], named: list[str], watches_all: bool, gallery: Any, labels: Any, reading: dict[str, Any]
) -> None:
    """Refuse a limit on a concept that the audit would not measure. Labels are read only if no option names it."""
    from wring_jax.audit.inputs.labelled import read_gallery
    from wring_jax.data.concepts import MODEL_LABELLED, concept_columns, read_concept
    from wring_jax.data.tabular.tables import column_named
    from wring_jax.report.gate import concept_among

    measured = [concept for name in named for concept in (*name.split("+"), name.replace("+", ":"))]
    unnamed = [name for name in limited if not column_named(measured, name.replace(MODEL_LABELLED, ""))]
    if not unnamed:
        return
    with hide_warnings():  # the audit gives them
        store = read_gallery(gallery, labels, unnamed, progress=True, **reading)
        for name in list(measured):
            with suppress(InputError):  # a guessed concept has no column
                measured.append(read_concept(store, name).name)
    for name in unnamed:
        concept_among(name, list(dict.fromkeys(measured + (concept_columns(store) if watches_all else []))))


def _limits(texts: list[str] | None) -> list[str]:
    """Split at commas. An empty limit is kept and then refused, since an unset variable must not disable the gate."""
    return [part for text in texts or () for part in text.split(",")]


def _fix(path: Path) -> Any:
    from wring_jax.audit.inputs.settings import Named
    from wring_jax.deploy.debiaser import load_debiaser

    return Named(path.stem, path if path.suffix.lower() == ".npy" else load_debiaser(path))
