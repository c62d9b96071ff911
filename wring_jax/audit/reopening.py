"""Replicates of a finished audit, run again to be looked into: `result.replicate` and `result.explain`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import Any, get_args

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wring_jax.audit.block import Block
from wring_jax.audit.draw import draw
from wring_jax.audit.evaluation import Replicate, open_replicate
from wring_jax.audit.inputs.concepts import DebiasSpec
from wring_jax.audit.inputs.hashes import concept_record, input_record
from wring_jax.audit.inputs.settings import Named, Settings
from wring_jax.audit.load import Data, load, reloaded
from wring_jax.audit.plan import survey_at
from wring_jax.audit.splits import Split, SplitName, Splits
from wring_jax.audit.summary import Metrics
from wring_jax.data.concepts import Concept
from wring_jax.data.store import Store, load_store
from wring_jax.errors import InputError, choices, hide_warnings, one_of
from wring_jax.kernels.flags import FATAL, explain
from wring_jax.methods import registry
from wring_jax.metrics.significance import defined_mean

# Near-ties may round another way when a replicate runs alone. That moves a group by at most a row or two.
_ROWS_OF_ROUNDING = 2


def check_gallery(run: dict[str, Any], gallery: Any) -> Store:
    """The gallery as a store, if it is the one that was audited, whether that came as a file or not."""
    store, recorded = load_store(gallery), run["inputs"]["gallery"]
    hashes = (input_record(source, store.embeddings)["sha256"] for source in (store.name, None))
    if len(store) != recorded["rows"] or recorded["sha256"] not in hashes:
        raise InputError(f"{store.name} is not the gallery of this audit: its hash differs. Give the one audited.")
    return store


def recorded_data(run: dict[str, Any], gallery: Store, queries: Store, method: str) -> Data:
    """The inputs of a loaded audit, with one of its methods, from run.json."""
    recorded = run["settings"]
    if recorded["split"] == "given" or recorded["reference_set"] or run["pseudo_labels"]:
        raise InputError(
            "A saved audit keeps no `replicates`, `reference_set` or guessed labels. Run it again to look into it."
        )
    if recorded["split"] not in get_args(SplitName):
        raise InputError(
            f"This version cannot draw the split {recorded['split']!r}. Run the audit again to look into it."
        )
    # An import path is not followed, since a file must not choose what code runs.
    if recorded["methods"][method].partition(":")[0] not in registry.names():
        raise InputError(
            f"A saved audit keeps only the name of {method}. If it is a class of your own, call wj.methods.register "
            "first. Otherwise run the audit again to look into it."
        )
    same = ("debias", "bootstraps", "reference", "split", "seed", "cluster", "min_group", "keep", "strength")
    settings = Settings(
        **{name: recorded[name] for name in (*same, "train_queries")},
        methods={method: recorded["methods"][method]},
        watch=list(run["concepts"]),
        target={
            name: dict(zip(run["concepts"][name]["groups"], shares, strict=True))
            for name, shares in recorded["target"].items()
        },
    )
    with hide_warnings():  # the audit gave them
        data = load(gallery, queries, settings)
        for concept in data.measured:
            if concept_record(concept) != run["concepts"].get(concept.name):
                raise InputError(f"The labels of {concept.name} differ from those audited. Give the same gallery.")
    return data


@dataclass(frozen=True)
class Reopened:
    """One debiasing with one method at one depth. `stored` has the audit's metrics of its first concept."""

    data: Data
    spec: DebiasSpec
    splits: Splits
    stored: Metrics

    @classmethod
    def of(cls, data: Data, metrics: Metrics, method: str, debiased: str, top_k: int) -> "Reopened":
        methods = [Named(method, data.settings.chosen[method])]
        settings = replace(data.settings, methods=methods, top_k=top_k, frontier=False, metrics=None, progress=False)
        with hide_warnings():  # the audit gave them
            data = reloaded(data, settings)
            splits = draw(data)
        case = {"method": method, "debiased": debiased, "top_k": top_k, "concept": data.measured[0].name}
        stored = metrics.where(np.all([metrics.series[key] == value for key, value in case.items()], axis=0))
        return cls(data, next(spec for spec in data.specs if spec.name == debiased), splits, stored)

    def _stored(self, name: str) -> Float[np.ndarray, "replicates queries"]:
        return self.stored.read(name, self.stored.series.index[0], self.stored.replicates >= 0)

    def _each(self, numbers: Sequence[int], queries: slice) -> Iterator[tuple[Split, Replicate]]:
        """These replicates, for these queries. At the end it refuses if their gaps are not the stored ones."""
        data, (name,), (k,), gaps = self.data, self.data.methods, self.splits.depths, []
        surveyed, concept = survey_at(data, self.spec, self.splits, name, k), data.as_measured(data.measured[0])
        for (number,), splits in islice(self.splits.blocks(1), max(numbers) + 1):
            if number in numbers:
                block = Block(data, self.spec, self.splits, splits, 1, queries)
                opened = block.each(open_replicate, block.task(surveyed, data.settings.strengths_of(name), k), depth=k)
                split, opened = jax.tree.map(lambda leaf: leaf[0], (splits, opened))
                shares = np.stack([_list_shares(concept, rows) for rows in opened.rankings])
                gaps.append(np.abs(shares - _expected(concept, split)).max(axis=1))
                yield split, opened
        difference = defined_mean(np.abs(gaps - self._stored("dp")[numbers, queries]).ravel())
        if difference * k > _ROWS_OF_ROUNDING:
            raise InputError(
                f"Run again, the gaps differ from the audit's by {100 * difference:.1f} points. The method, its "
                "prompts or the library has changed since, so run the audit again."
            )

    def replicate(self, number: int) -> Replicate:
        if not isinstance(number, Integral) or not 0 <= number < len(self.splits):
            raise InputError(f"There is no replicate {number!r}. Give one from 0 to {len(self.splits) - 1}.")
        ((_, opened),) = self._each([int(number)], slice(0, len(self.data.vectors)))
        return opened

    def explain(self, query: str | int, concept_name: str) -> pd.DataFrame:
        names = [concept.name for concept in self.data.measured]
        place = names.index(one_of(concept_name, names, "a concept of this audit"))
        concept, position = self.data.as_measured(self.data.measured[place]), _position(query, self.data.queries)
        flags, k = self._stored("flags")[:, position], self.splits.depths[-1]
        if not len(numbers := np.flatnonzero(flags & FATAL == 0)):
            raise InputError(f"No replicate measured {query!r}, since {explain(int(flags[0]))}. Choose another query.")
        queries, figures = slice(position, position + 1), []
        unedited = np.asarray(self.data.scores(self.data.vectors[queries]))[:, 0]
        for split, opened in self._each(numbers.tolist(), queries):
            before, after = (_normal_model(scores, concept, split, k) for scores in (unedited, opened.scores[0]))
            shares = [_list_shares(concept, lists[0]) for lists in (opened.baseline, opened.rankings)]
            figures.append([_expected(concept, split), *shares, *(after - before), after[-1]])
        expected, before, after, shift, spread, predicted, normal = defined_mean(np.stack(figures, axis=-1))
        columns = {"expected": expected, "before": before, "after": after, "change": after - before}
        columns |= {"mean_shift": shift, "spread_change": spread, "normal_share": normal}
        columns |= {"predicted_change": predicted, "unexplained": after - before - predicted}
        return pd.DataFrame(columns, pd.Index(self.data.measured[place].groups, name="group"))


def _position(query: str | int, queries: Store) -> int:
    texts = queries.ids.tolist()
    if isinstance(query, str):
        if query not in texts:
            raise InputError(f"The audit has no query {query!r}. {choices(query, texts)}")
        return texts.index(query)
    if not isinstance(query, Integral) or not 0 <= query < len(texts):
        raise InputError(f"`query` is {query!r}. Give its text, or a position from 0 to {len(texts) - 1}.")
    return int(query)


def _shares(counts: Float[np.ndarray, " groups"]) -> Float[np.ndarray, " groups"]:
    return counts / (counts.sum() or np.nan)


def _totals(concept: Concept, values: Any, rows: Any = slice(None)) -> Float[np.ndarray, " groups_and_none"]:
    """The sum of the rows' values in each group, and last in the rows with no label."""
    groups = len(concept.groups) + 1
    return np.bincount(concept.codes[rows].astype(int) % groups, values, groups)


def _list_shares(concept: Concept, rows: Int[np.ndarray | jax.Array, " k"]) -> Float[np.ndarray, " groups"]:
    return _shares(_totals(concept, rows >= 0, rows)[:-1])


def _expected(concept: Concept, split: Split) -> Float[np.ndarray, " groups"]:
    return _shares(_totals(concept, split.target.counts)[:-1]) if concept.goal is None else concept.goal


def _normal_model(scores: Any, concept: Concept, split: Split, k: int) -> Float[np.ndarray, "3 groups"]:
    """Each group's mean and spread in standard scores, and its share of the top k if its scores were normal."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    counts = np.asarray(split.target.counts, float)
    scores = np.where(counts > 0, scores, 0).astype(float)
    scores -= np.average(scores, weights=counts)
    scores /= np.sqrt(np.average(scores**2, weights=counts)) or 1
    sizes = _totals(concept, counts)
    divisors = np.where(sizes > 0, sizes, np.nan)
    means = _totals(concept, counts * scores) / divisors
    spreads = np.sqrt(np.maximum(_totals(concept, counts * scores**2) / divisors - means**2, 1e-12))

    def above(threshold: float) -> np.ndarray:
        return np.nan_to_num(sizes * ndtr((means - threshold) / spreads))

    reach = np.nanmax(np.abs(means) + 40 * spreads)
    threshold = brentq(lambda threshold: above(threshold).sum() - k, -reach, reach)
    return np.stack([means[:-1], spreads[:-1], _shares(above(threshold)[:-1])])
