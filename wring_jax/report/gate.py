"""Limits on an audit's figures, for a build that should fail when search becomes biased."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wring_jax.audit.result import AuditResult, load_result
from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.tabular.tables import column_named
from wring_jax.errors import InputError, choices
from wring_jax.formatting import joined, percent
from wring_jax.metrics.table import METRICS, Metric, metric_named
from wring_jax.report.debiasing import MOST_UNDEFINED, Debiasing

# The figures that are no metric of their own, and the metric that each is read from or is like.
_DERIVED = {
    "dp_low": "dp",
    "dp_high": "dp",
    "side_effect": "abs_change",
    "precision_loss": "change",
    "undefined": "dp",
}
# These compare lists, and read no concept's labels.
_LABEL_FREE = ("turnover", "precision_loss")
# A reference side of whole rows has a slightly different share of each gallery.
_ROUNDED_SHARE = 0.01


def concept_among(name: str, measured: list[str]) -> str:
    """The measured concept that a limit names."""
    if not (concept := column_named(measured, name)):
        raise InputError(f"The gate names {name!r}, which the audit does not measure. {choices(name, measured)}")
    return concept


def _unmarked(concept: str) -> str:
    return concept.replace(MODEL_LABELLED, "")


class Limit(NamedTuple):
    """`concept` is empty for the figure's usual concepts. A limit on a `rise` is on the growth since a stored run."""

    concept: str
    figure: str
    most: float
    rise: bool

    @classmethod
    def of(cls, text: str, rise: bool, user_metrics: Sequence[str]) -> "Limit":
        option = f"--fail-{'rise' if rise else 'above'}"
        name, _, number = text.rpartition("=")
        concept, _, figure = (part.strip() for part in name.rpartition(":"))
        try:
            most = float(number)
        except ValueError:
            most = math.nan
        if not name or not math.isfinite(most):
            raise InputError(f"{option} is {text!r}. Write a figure and its limit, as in dp=0.05 or race:dp=0.1.")
        # A limit is an upper one, so it suits no metric that should be high.
        figures = [*(name for name, metric in METRICS.items() if not metric.higher_is_better), *_DERIVED, *user_metrics]
        if figure not in figures:
            raise InputError(f"{option} cannot limit {figure!r}. {choices(figure, figures)}")
        limit = cls(concept, figure, most, rise)
        if limit.metric.unit == "share" and most >= 1:
            raise InputError(f"{option} {text} could never fail, since {figure} is a fraction. For 5 points, use 0.05.")
        return limit

    @property
    def metric(self) -> Metric:
        return metric_named(_DERIVED.get(self.figure, self.figure))

    def concepts(self, debiasing: Debiasing) -> list[str]:
        """The concepts that it limits. A gap among guesses can hide any true one, so a limit must ask for that."""
        measured = debiasing.result.run["concepts"]
        guessed = {_unmarked(name): name for name in measured if measured[name]["model_labelled"]}
        if self.concept != _unmarked(self.concept):
            marked = {name + MODEL_LABELLED: guessed[name] for name in guessed}
            return [marked[concept_among(_unmarked(self.concept) + MODEL_LABELLED, [*marked, *measured])]]
        if self.concept:
            names = [concept_among(self.concept, list(measured))]
        elif not (names := debiasing.watched if self.figure == "side_effect" else debiasing.concepts):
            raise InputError(
                "A side effect needs another concept, which some query does not name. Name one with --watch, or "
                "limit turnover instead."
            )
        for name in names:
            if measured[name]["model_labelled"] and self.figure not in _LABEL_FREE:
                raise InputError(
                    f"{_unmarked(name)} is model-labelled, and a search can be balanced on guesses while its true gap "
                    "is over the limit. Give true labels for a sample with --labels; or, to limit the guesses, write "
                    f'"{_unmarked(name)}{MODEL_LABELLED}:{self.figure}={self.most:g}".'
                )
        return names

    def value(self, debiasing: Debiasing, method: str, concept: str) -> float:
        row = debiasing.rows[method, concept]
        if self.figure != "precision_loss":
            # A stored run may lack a user's metric, and then fails as unmeasured.
            return getattr(row, "abs_change" if self.figure == "side_effect" else self.figure, math.nan)
        if not debiasing.relevance:
            raise InputError("precision_loss needs queries with a `relevant` rule. Give some, or limit turnover.")
        return debiasing.rows["baseline", concept].precision - row.precision

    def undefined(self, debiasing: Debiasing, method: str, concept: str) -> float:
        """The share of the figure's cases that could not be measured. A change needs the baseline's case too."""
        methods = [method, "baseline"] if self.metric.of_an_edit else [method]
        shares = [debiasing.figure(name, concept, "undefined") for name in methods]
        return 0 if self.figure == "undefined" else round(max(shares), 6)


class Check(NamedTuple):
    passed: bool
    sentence: str


@dataclass(frozen=True)
class Gate:
    limits: list[Limit]
    stored: AuditResult | None

    @classmethod
    def of(
        cls, above: Sequence[str], rise: Sequence[str], since: Path | None, user_metrics: Sequence[str] = ()
    ) -> "Gate":
        """Read the limits and the stored run. Call it before the audit, so that a mistake costs nothing."""
        if bool(rise) != (since is not None):
            raise InputError("--fail-rise and --since go together, as in --fail-rise dp=0.01 --since out/release.")
        limits = [Limit.of(text, False, user_metrics) for text in above] + [
            Limit.of(text, True, user_metrics) for text in rise
        ]
        return cls(limits, None if since is None else load_result(since))

    def checks(self, result: AuditResult) -> list[Check]:
        """Every limit, for each debiasing, depth and method. A figure with too many unmeasured cases fails."""
        if self.stored is not None and (unlike := _differences(result, self.stored)):
            raise InputError(
                f"The stored run differs in its {joined(unlike)}, which could cause or hide a rise. Audit the earlier "
                "search again with today's queries and settings, and give that as --since."
            )
        each = [at_depth for debiasing in Debiasing.each(result) for at_depth in debiasing.at_each_depth]
        return [check for debiasing in each for limit in self.limits for check in self._checks(debiasing, limit)]

    def _checks(self, debiasing: Debiasing, limit: Limit) -> Iterator[Check]:
        if limit.metric.of_an_edit and not debiasing.methods:
            raise InputError(f"{limit.figure} measures a fix, and none was audited. Give --methods or --debiaser.")
        for concept in limit.concepts(debiasing):
            where = f"for {concept} in the top {debiasing.top_k:,}"
            if concept != debiasing.name:
                where += f", debiasing {debiasing.name},"
            for method in _judged(debiasing):
                value, undefined = limit.value(debiasing, method, concept), limit.undefined(debiasing, method, concept)
                outcome, allowed = f"is {value:.4f}", f"{limit.most:g}"
                if limit.rise:
                    stored, old_method = self._counterpart(debiasing, method, concept)
                    before = limit.value(stored, old_method, concept)
                    whose = f" with {old_method}" if old_method != method else ""
                    outcome, allowed = f"went from {before:.4f}{whose} to {value:.4f}", f"a rise of {allowed}"
                    value, undefined = value - before, max(undefined, limit.undefined(stored, old_method, concept))
                if undefined > MOST_UNDEFINED:
                    outcome = f"could not be measured in {percent(undefined, 1)} of cases"
                    allowed = f"{percent(MOST_UNDEFINED)} of them"
                elif math.isnan(value):
                    outcome = "could not be measured"
                passed = bool(value <= limit.most and undefined <= MOST_UNDEFINED)
                yield Check(passed, f"{method}: {limit.figure} {where} {outcome}; the limit is {allowed}.")

    def _counterpart(self, debiasing: Debiasing, method: str, concept: str) -> tuple[Debiasing, str]:
        """The stored run's method of the same name or, where each run judges only one, that one."""
        assert self.stored is not None
        stored = Debiasing(self.stored, debiasing.name, debiasing.top_k)
        if method not in stored.variants and len(_judged(stored)) == len(_judged(debiasing)) == 1:
            (method,) = _judged(stored)
        if (method, concept) not in stored.rows:
            raise InputError(
                f"The stored run has no figure of {method} for {concept} in the top {debiasing.top_k:,}, debiasing "
                f"{debiasing.name}. Run both with the same --debias, --watch, --top-k and methods."
            )
        ours, theirs = (run["concepts"][concept] for run in (debiasing.result.run, self.stored.run))
        if set(ours["groups"]) != set(theirs["groups"]) or ours["model_labelled"] != theirs["model_labelled"]:
            raise InputError(
                f"In the stored run, {concept} has other groups, or guesses in place of true labels or the reverse. "
                "Audit the earlier search again with today's kind of labels, and give that as --since."
            )
        return stored, method


def _judged(debiasing: Debiasing) -> list[str]:
    return debiasing.methods or ["baseline"]


def _differences(result: AuditResult, stored: AuditResult) -> list[str]:
    """The questions and settings in which two runs differ. The gallery, the model and the fix are what is tested."""
    ours, theirs = result.run["settings"], stored.run["settings"]
    differs = {
        "queries": _queries(result) != _queries(stored),
        "target": (ours.get("target") or {}) != (theirs.get("target") or {}),
        "split": ours["split"] != theirs["split"],
        "reference share": ours["split"] != "none" and abs(ours["reference"] - theirs["reference"]) > _ROUNDED_SHARE,
    }
    return [name for name in differs if differs[name]]


def _queries(result: AuditResult) -> list[str]:
    """Their texts, which another model may embed; or the hash of bare vectors."""
    queries = result.run["inputs"]["queries"]
    are_bare = all(re.fullmatch(r"query \d+", text) for text in queries["texts"])
    return [queries["sha256"]] if are_bare else sorted(queries["texts"])
