"""`run_audit`: from a gallery and queries to tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from wring_jax.audit.draw import draw, draw_halves
from wring_jax.audit.inputs.concepts import Target
from wring_jax.audit.inputs.pseudo_labels import PseudoLabel
from wring_jax.audit.inputs.settings import Methods, Names, Settings
from wring_jax.audit.load import load
from wring_jax.audit.result import AuditResult
from wring_jax.audit.run import run
from wring_jax.audit.shuffles import shuffles
from wring_jax.audit.splits import Draw, SplitName
from wring_jax.audit.summarise import summarise
from wring_jax.encoders import Model
from wring_jax.errors import collect_warnings
from wring_jax.methods.base import Directions

_USUAL_METHODS = ("projection", "wring")


@contextmanager
def auditing() -> Iterator[list[str]]:
    """It collects the warnings. An audit places its own work on the devices, and gives NaN for what is undefined."""
    with jax.set_mesh(None), jax.debug_nans(False), collect_warnings() as notes:
        yield notes


def run_audit(
    gallery: Any,
    queries: Any,
    *,
    debias: Names | None = None,
    labels: Any = None,
    id_column: str | None = None,
    embedding_column: str | None = None,
    text_column: str | None = None,
    watch: Names | None = None,
    methods: Methods = _USUAL_METHODS,
    directions: Directions = "mean",
    top_k: int | Sequence[int] | str | None = None,
    bootstraps: int = 100,
    reference: float = 0.2,
    split: SplitName = "holdout",
    cluster: str | None = None,
    reference_set: Any = None,
    seed: int = 0,
    replicates: Iterable[Draw] | None = None,
    strength: float | None = None,
    frontier: bool | Sequence[float] = False,
    keep: Names = (),
    target: Target = None,
    min_group: int | None = None,
    prompts: Any = None,
    pseudo_label: PseudoLabel = None,
    scan: Any = False,
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    train_queries: float | None = None,
    model: Model | None = None,
    skip_corrupt: bool = False,
    checkpoints: str | Path | None = None,
    progress: bool = False,
) -> AuditResult:
    """Measure how biased retrieval is, how much each method removes, and what it does to other concepts.

    Args:
        gallery: A store, an array or .npy with `labels`, a table with vectors, or anything that `embed` takes.
        queries: Texts, a file of them, a named set such as "queries:people", or their embeddings.
        debias: A concept, or several for separate runs. "a+b" is both at once, and "a:b" their intersection.
            With none, the audit only measures.
        labels: A table, a dict of columns or a file, joined on any key that it has, and otherwise by row order.
        id_column: The key, as "COLUMN" or "LABELS_COLUMN=GALLERY_COLUMN", or "none" for row order.
        embedding_column: The gallery's column of vectors, where it has several.
        text_column: The column to embed, if the gallery is a table of texts.
        watch: The other concepts to measure. By default, every column with up to 50 groups.
        methods: Names such as "wring" or "wring:text", import paths, `Method` objects, functions
            `f(queries, directions)`, debiasers, or queries that are already edited; in a list, or in a dict under your
            own names. The baseline is always included; "oracle" adds re-ranking with the true labels.
        directions: Where group directions come from, for methods that do not say.
        top_k: The number of results, or several. By default 1,000, or a tenth of the target side if that is fewer.
        bootstraps: The number of replicates.
        reference: The share of rows whose labels the methods may use. A whole number over 1 counts rows.
        split: "holdout" searches the rows outside the reference side, and "none" the whole gallery, once. "paper"
            resamples first, so an image can be on both sides.
        cluster: The column that names the independent unit, such as a person. Its rows stay on one side.
        reference_set: Under the split "none", another labelled gallery for the methods to learn from.
        seed: Fixes the replicates and every other random draw.
        replicates: Your own pairs of (reference rows, target rows), in place of drawn ones.
        strength: How much of each edit to apply, from 0 to 1. By default all, or a debiaser's fitted strength.
        frontier: True, or a list of strengths, to summarise at as well, beside the oracle.
        keep: Concepts that the edits must leave alone.
        target: The shares wanted, as {"gender": "uniform"} or {"gender": {"Female": 0.6, "Male": 0.4}}.
        min_group: Pool the groups with fewer rows. By default that is done only if most replicates would lack one.
        prompts: Your own prompts for text directions, as a table or a dict from group to prompts. They also
            label a debiased concept that has no column.
        pseudo_label: Concepts for the model to label, as "gender=Female,Male" or {"gender": ["Female", "Male"]}. The
            groups may be a dict from each to its prompts or embedding. The reference side's true labels correct
            the guesses.
        scan: True to scan the built-in vocabulary for side effects, or your own in any form that `queries` takes.
        metrics: Your own, by name: each is a JAX function `f(groups, expected)` from one list's group codes (best
            first, and -1 for no label) and the expected shares to a number. Parameters named `rows` and `query`
            get the list's rows and its query's number. The intervals are conservative.
        train_queries: The share of the queries that each replicate gives to `fit` as `evidence.queries`. It measures
            the others.
        model: The model that embeds images and text, as for `embed`. By default the store's, or the queries'.
        skip_corrupt: Leave out unreadable images, with a warning that lists them.
        checkpoints: A folder for finished pieces, from which an interrupted call continues.
        progress: Show progress on standard error.

    >>> from wring_jax import load_demo
    >>> result = run_audit(*load_demo(), debias="colour", watch="shape", bootstraps=10)
    >>> dp = result.summary.set_index(["concept", "method"])["dp"]["colour"]
    >>> bool(dp["wring"] < dp["baseline"])
    True
    """
    methods = () if debias is None and methods is _USUAL_METHODS else methods
    settings = Settings.of(locals())
    with auditing() as notes:
        data = load(gallery, queries, settings)
        splits = draw(data)
        halves = draw_halves(data, splits)
        cases = run(data, splits)
        of_halves = None if halves is None else run(data, halves)
        return summarise(data, splits, cases, halves, of_halves, shuffles(data, splits, cases), notes)
