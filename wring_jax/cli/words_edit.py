"""The word commands that fit a subspace or write vectors."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from wring_jax.cli import words_options as o
from wring_jax.cli.options import OutFile, OutFolder, Overwrite, Seed, comma_list
from wring_jax.errors import InputError
from wring_jax.files import atomic_write, refuse_existing


def _load_for(out: Path, vectors: str, limit: int | None, format: str | None, overwrite: bool) -> tuple[Any, Any]:
    """The vectors, and the format to write. Text keeps its source's header, or its lack of one."""
    from wring_jax.words.io.files import format_for, known_format
    from wring_jax.words.storage import load_with_format

    refuse_existing([out], overwrite)
    chosen = format and known_format(format)
    loaded, source_format = load_with_format(vectors, limit)
    return loaded, chosen or format_for(out, "glove" if source_format == "glove" else "word2vec")


def subspace(
    vectors: o.Vectors,
    first: Annotated[str, typer.Option(help="The first group's seeds.")],
    second: Annotated[str, typer.Option(help="The second group's seeds.")] = "",
    more: o.More = None,
    subspace: o.Subspace = None,
    components: o.Components = 1,
    classifier: o.Classifier = "svm",
    normalize: o.Normalize = True,
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    json: o.Json = False,
) -> None:
    """A concept's directions and, for PCA, the variance that they explain."""
    words = o.library()
    (concept,) = o.concepts([first], [second], more, subspace=subspace, components=components, classifier=classifier)
    directions = words.subspace(
        words.load(vectors, limit=limit), concept, normalize=normalize, drop_missing=drop_missing
    )
    o.show({name: array.tolist() for name, array in directions._asdict().items() if array is not None}, json)


def debias(
    vectors: o.Vectors,
    method: o.Method,
    first: o.First,
    out: OutFile,
    second: o.Second = None,
    more: o.More = None,
    subspace: o.Subspace = None,
    components: o.Components = 1,
    classifier: o.Classifier = "svm",
    other: o.Other = "",
    keep: o.Keep = None,
    equalize: o.Equalize = "",
    rounds: o.Rounds = 35,
    normalize: o.Normalize = True,
    format: o.Format = None,
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    overwrite: Overwrite = False,
) -> None:
    """Debias a whole vocabulary, and write it."""
    from wring_jax.words.debiasing import method_name

    words, method = o.library(), method_name(method)
    concepts = o.concepts(first, second, more, subspace=subspace, components=components, classifier=classifier)
    options = o.method_options(other, keep, equalize) | {"rounds": rounds, "drop_missing": drop_missing}
    loaded, format = _load_for(out, vectors, limit, format, overwrite)
    debiased = words.debias(loaded, method, *concepts, normalize=normalize, **options)
    words.save(debiased, out, format=format, overwrite=overwrite)
    print(f"Wrote {len(loaded):,} words to {out} ({format} format).")


def debias_model(
    model: Annotated[str, typer.Argument(help="Hugging Face name or local folder.")],
    method: o.Method,
    first: o.First,
    out: OutFolder,
    second: o.Second = None,
    more: o.More = None,
    subspace: o.Subspace = None,
    components: o.Components = 1,
    classifier: o.Classifier = "svm",
    other: o.Other = "",
    keep: o.Keep = None,
    equalize: o.Equalize = "",
    rounds: o.Rounds = 35,
    drop_missing: o.DropMissing = False,
    overwrite: Overwrite = False,
) -> None:
    """Debias a model's token table, and save a checkpoint that transformers loads."""
    concepts = o.concepts(first, second, more, subspace=subspace, components=components, classifier=classifier)
    options = o.method_options(other, keep, equalize) | {"rounds": rounds, "drop_missing": drop_missing}
    o.library().debias_model(model, method, *concepts, out=out, overwrite=overwrite, **options)
    print(f"Wrote {out}.")


def convert(
    vectors: o.Vectors, out: OutFile, format: o.Format = None, limit: o.Limit = None, overwrite: Overwrite = False
) -> None:
    """Write vectors, or a model's whole words, in another format."""
    words = o.library(start=o.is_model(vectors))
    loaded, format = _load_for(out, vectors, limit, format, overwrite)
    words.save(loaded, out, format=format, overwrite=overwrite)
    print(f"Wrote {len(loaded):,} words to {out} ({format} format).")


def audit(
    vectors: o.Vectors,
    methods: Annotated[str, typer.Option(help="Methods to compare, given seeds.")] = "projection,wring",
    first: Annotated[list[str] | None, typer.Option(help="The first group's seeds, for each concept.")] = None,
    second: o.Second = None,
    more: o.More = None,
    subspace: o.Subspace = None,
    other: o.Other = "",
    keep: o.Keep = None,
    equalize: o.Equalize = "",
    compare: Annotated[list[str] | None, typer.Option(help="Vectors that are debiased already.")] = None,
    target: Annotated[
        str, typer.Option(help="Published tests of the bias to remove. Default for gender: all five.")
    ] = "",
    x: o.Targets = "",
    y: o.Targets = "",
    a: o.Attributes = "",
    b: o.Attributes = "",
    watch: Annotated[str | None, typer.Option(help="Published tests that should not move. Default: the rest.")] = None,
    residual: Annotated[bool, typer.Option("--residual", help="Add the three residual-bias tests.")] = False,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="CSV file for every measure.")] = None,
    seed: Seed = 0,
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    overwrite: Overwrite = False,
) -> None:
    """Compare methods on the target bias, on other concepts, and on the information lost."""
    if not first and not compare:
        raise InputError("There is nothing to audit. Give seeds with --first and --second, or vectors with --compare.")
    refuse_existing([out] if out else [], overwrite)
    from wring_jax.words.debiasing import method_name

    words = o.library()
    concepts = o.concepts(first or [], second, more, subspace=subspace)
    all_options = o.method_options(other, keep, equalize)
    names = list(map(method_name, comma_list(methods))) if concepts else []
    takers = {"other": "oscar", "keep": "hard", "equalize": "hard"}
    for option, name in takers.items():
        if all_options[option] and name not in names:
            raise InputError(f"Only the method {name} takes --{option}. Add it to --methods, or leave the option out.")
    original = words.load(vectors, limit=limit)
    debiased = {name: words.load(name, limit=limit) for name in compare or ()}
    for name in names:
        options = {option: all_options[option] for option in takers if takers[option] == name}
        # Beside other methods, INLP leaves the subspace to them.
        seeds = [replace(each, subspace=None) for each in concepts] if name == "inlp" and len(names) > 1 else concepts
        debiased[name] = words.debias(original, name, *seeds, drop_missing=drop_missing, **options)
    tests = {"target": target} if target else {}
    if x or y or a or b:
        if target:
            raise InputError("--target names published tests, and --x, --y, --a and --b make your own. Give one kind.")
        tests = {"target": {"your test": words.WeatTest(*map(o.typed_words, (x, y, a, b)))}}  # type: ignore[dict-item]
    concept = concepts[0] if concepts else None
    table = words.audit(
        original,
        debiased,
        watch=watch,
        concept=concept,
        residual=residual,
        seed=seed,
        drop_missing=drop_missing,
        **tests,
    )
    print(f"Measured: {original.name}")
    brief = table[~table["measure"].isin(["p_value", "ect"])].set_index(["section", "test", "measure"])
    columns = {name: rows["after"] for name, rows in brief.groupby("method", sort=False)}
    print(brief[~brief.index.duplicated()][["before"]].assign(**columns).to_string(float_format="{:.3f}".format))
    if out:
        from wring_jax.data.tabular.tables import write_csv

        with atomic_write(out) as scratch:
            write_csv(table, scratch)
