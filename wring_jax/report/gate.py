"""Limits on an audit's figures, for a build that should fail when search becomes biased."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wring_jax.audit.result import AuditResult, load_result
from wring_jax.data.tabular.tables import column_named
from wring_jax.errors import InputError, choices, warn
from wring_jax.formatting import joined, percent
from wring_jax.metrics.table import METRICS, Metric, metric_named
from wring_jax.report.debiasing import Debiasing

# The figures that are no metric of their own, and the metric that each is read from or is like.
_DERIVED = {
    "dp_low": "dp",
    "dp_high": "dp",
    "side_effect": "abs_change",
    "precision_loss": "change",
    "undefined": "dp",
}
# A figure fails if more of its cases than this could not be measured, since the mean leaves them out.
_MOST_UNDEFINED = 0.05


def concept_among(name: str, measured: list[str]) -> str:
    """The measured concept that a limit names."""
    if not (concept := column_named(measured, name)):
        raise InputError(f"The gate names {name!r}, which the audit does not measure. {choices(name, measured)}")
    return concept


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
        if self.concept:
            return [concept_among(self.concept, list(debiasing.result.run["concepts"]))]
        if self.figure == "side_effect" and not debiasing.watched:
            raise InputError("A side effect needs another concept. Name one with --watch, or limit turnover instead.")
        return debiasing.watched if self.figure == "side_effect" else debiasing.concepts

    def value(self, debiasing: Debiasing, method: str, concept: str) -> float:
        row = debiasing.rows[method, concept]
        if self.figure != "precision_loss":
            # A stored run may lack a user's metric, and then fails as unmeasured.
            return getattr(row, "abs_change" if self.figure == "side_effect" else self.figure, math.nan)
        if not debiasing.has_precision:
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
            warn(f"The stored run differs in its {joined(unlike)}, which may itself cause or hide a rise.")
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
                if undefined > _MOST_UNDEFINED:
                    outcome = f"could not be measured in {percent(undefined, 1)} of cases"
                    allowed = f"{percent(_MOST_UNDEFINED)} of them"
                elif math.isnan(value):
                    outcome = "could not be measured"
                passed = bool(value <= limit.most and undefined <= _MOST_UNDEFINED)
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
        return stored, method


def _judged(debiasing: Debiasing) -> list[str]:
    return debiasing.methods or ["baseline"]


def _differences(result: AuditResult, stored: AuditResult) -> list[str]:
    """The inputs and settings in which two runs differ, apart from their methods."""
    concepts = [name for name in result.run["concepts"] if name in stored.run["concepts"]]
    ours, theirs = (
        {
            "gallery": run["inputs"]["gallery"]["sha256"],
            "labels": [(run["concepts"][name]["sha256"], run["concepts"][name]["groups"]) for name in concepts],
            "queries": (run["inputs"]["queries"]["texts"], run["inputs"]["queries"]["sha256"]),
            "model": (run["model"], run.get("text_model") or run["model"]),
            "guessed concepts": list(run.get("pseudo_labels", ())),
        }
        | {name: run["settings"].get(name) for name in ("split", "reference", "target", "strength")}
        for run in (result.run, stored.run)
    )
    return [name for name in ours if ours[name] != theirs[name]]
