"""A case for each public function. From the inputs it makes our work and, where there is any, the plain work."""

import inspect
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import wring_jax as wj
from benchmarks.calls import plain
from benchmarks.calls.inputs import (
    CLASSES,
    REPLICATES,
    TEXT_MODEL,
    TOP_K,
    WORD_SETS,
    Inputs,
    Work,
    made_up_texts,
    random_rows,
)

Make = Callable[[Inputs], tuple[Work, Work | None]]

_AUDIT = {"debias": "gender", "watch": [], "top_k": TOP_K}


def _fit(given: Inputs, method: str) -> Callable[[], "wj.Debiaser"]:
    return partial(wj.fit, given.rows, labels=given.labels, debias="gender", method=method, top_k=TOP_K)


def _encode(texts: list[str]) -> np.ndarray:
    """In place of a model."""
    return random_rows(len(texts))


def _seeds() -> "wj.words.Concept":
    return wj.words.Concept(*WORD_SETS[:2])


def _edit(ours: Callable[..., Any], theirs: Callable[..., Any] | None) -> Make:
    def make(given: Inputs) -> tuple[Work, Work | None]:
        arguments = random_rows(given.size(30, 200_000)), given.means
        return partial(ours, *arguments), theirs and partial(theirs, *arguments)

    return make


def _bias(given: Inputs) -> tuple[Work, Work]:
    arguments = random_rows(given.size(30, 1_000_000), 64), *random_rows(2, 64)
    return partial(wj.bias, *arguments), partial(plain.bias, *arguments)


def _calling(given: Inputs) -> tuple[Work, Work | None]:
    debiaser = _fit(given, "wring")()
    return _edit(lambda queries, _: debiaser(queries), plain.wring)(given)


def _applying(name: str) -> Make:
    def make(given: Inputs) -> tuple[Work, Work]:
        call, queries = getattr(_fit(given, "wring")(), name), random_rows(given.size(1, 100_000))
        texts = made_up_texts(len(queries))
        return partial(call, queries, texts=texts), partial(plain.apply, queries, texts, given.means)

    return make


def _rerank(given: Inputs) -> tuple[Work, Work]:
    """Each call has another number of candidates."""
    debiaser, query, calls = _fit(given, "rerank")(), given.queries[0], count()
    pool = debiaser.method.candidates(TOP_K)
    return (
        lambda: debiaser.rerank(query, given.rows[: pool - next(calls) % (pool - 1)]),
        partial(plain.rerank, query, given.rows[:pool], given.means),
    )


def _scan(given: Inputs) -> tuple[Work, Work]:
    gallery, queries = wj.load_demo()
    rows, codes = np.asarray(gallery.embeddings, np.float32), gallery.labels["background"].factorize()[0]
    return (
        lambda: wj.run_audit(gallery, queries, debias="background", top_k=TOP_K, scan=True).summary,
        partial(plain.audit, rows, codes, random_rows(400, rows.shape[1]), REPLICATES),
    )


def _one_replicate(function: Callable[..., Any]) -> Make:
    return lambda given: (
        partial(function, "wring", given.rows, given.queries, given.codes, jax.random.key(0), 2, TOP_K),
        partial(plain.audit, given.rows, given.codes, given.queries, 1),
    )


def _audit(given: Inputs, times: int = 1) -> Work:
    return partial(plain.audit, given.rows, given.codes, given.queries, times * REPLICATES)


def _export(method: str, kind: str) -> Make:
    return lambda given: (partial(_fit(given, method)().export, "export", kind, edit_named=True, overwrite=True), None)


def _measure(given: Inputs) -> tuple[Work, Work]:
    lists = plain.nearest(given.rows, given.queries, TOP_K)
    return partial(wj.measure, lists, given.labels["gender"]), lambda: given.codes[lists].mean(axis=1)


def _of_scores(function: Callable[..., Any]) -> Make:
    def make(given: Inputs) -> tuple[Work, Work]:
        scores = given.queries @ given.rows.T
        arguments = (given.codes, TOP_K, 2) if "groups" in inspect.signature(function).parameters else (TOP_K,)
        return partial(function, scores, *arguments), partial(plain.parity, scores, given.codes)

    return make


def _of_result(function: Callable[..., Any], *arguments: Any, **options: Any) -> Make:
    return lambda given: (partial(function, given.result, *arguments, **options), None)


def _plot(function: Callable[..., Any], arguments: Callable[[Inputs], tuple] = lambda given: (given.result,)) -> Make:
    return lambda given: (partial(lambda shown: function(*shown, ax=Figure().subplots()), arguments(given)), None)


def _of_cases(function: Callable[..., Any]) -> Make:
    def make(given: Inputs) -> tuple[Work, None]:
        v, d1, d2, *directions = random_rows(5 * given.size(30, 200_000), 5).reshape(5, -1, 5)
        return partial(function, v, np.stack(directions, axis=1), d1, d2), None

    return make


def _of_words(function: Callable[..., Any], theirs: Callable[..., Any] | None, *arguments: Any) -> Make:
    return lambda given: (
        partial(function, given.vectors, *arguments),
        theirs and partial(theirs, given.vectors.matrix),
    )


def _word_audit(given: Inputs) -> tuple[Work, None]:
    debiased = {"projection": given.vectors.with_matrix(plain.debias_words(given.vectors.matrix))}
    return partial(wj.words.audit, given.vectors, debiased, target={"ours": WORD_SETS}, watch=[]), None


def _neutral(pairs: list[tuple[str, str]]) -> list[list[float]]:
    return [[0.1, 0.6, 0.3]] * len(pairs)


FUNCTIONS: dict[str, Make] = {
    "bias": _bias,
    "project": _edit(wj.project, plain.project),
    "difference": _edit(wj.difference, lambda queries, means: plain.project(queries, means[:1] - means[1:])),
    "wring": _edit(wj.wring, plain.wring),
    "load_demo": lambda given: (wj.load_demo, None),
    "load_model": lambda given: (wj.load_model, None),
    "embed": lambda given: (partial(wj.embed, given.phrases), None),
    "load_store": lambda given: (
        given.gallery_files and partial(wj.load_store, "gallery.npy", "labels.csv"),
        lambda: (np.load("gallery.npy", mmap_mode="r"), pd.read_csv("labels.csv")),
    ),
    "Store.save": lambda given: (partial(given.store.save, "store.parquet", True), partial(np.save, "a", given.rows)),
    "Store.search": lambda given: (
        partial(given.store.search, given.queries),
        partial(plain.nearest, given.rows, given.queries),
    ),
    "run_audit": lambda given: (partial(wj.run_audit, given.store, given.queries, **_AUDIT), _audit(given)),
    "run_audit:scan": _scan,
    "sweep": lambda given: (
        partial(wj.sweep, given.store, given.queries, over={"strength": [0.5, 1]}, progress=False, **_AUDIT),
        _audit(given, 2),
    ),
    "run_config": lambda given: (partial(wj.run_config, given.config, "study", overwrite=True), _audit(given)),
    "evaluate": _one_replicate(wj.evaluate),
    "replicate": _one_replicate(wj.replicate),
    "classify": lambda given: (
        partial(wj.classify, given.store, task="kind", classes=CLASSES, debias="gender"),
        partial(plain.classify, given, random_rows(3), REPLICATES),
    ),
    "evaluate_classes": lambda given: (
        partial(
            wj.evaluate_classes, "wring", given.rows, random_rows(3), given.truth, given.codes, jax.random.key(0), 2
        ),
        partial(plain.classify, given, random_rows(3), 1),
    ),
    "pseudo_label": lambda given: (
        partial(wj.pseudo_label, given.store, "guess", CLASSES),
        lambda: np.argmax(given.rows @ random_rows(3).T, axis=1),
    ),
    "concept_angles": lambda given: (
        partial(wj.concept_angles, given.store, "gender", "kind"),
        lambda: plain.group_means(given.rows, given.codes) @ plain.group_means(given.rows, given.truth).T,
    ),
    "measure": _measure,
    "text_evidence": lambda given: (
        partial(wj.text_evidence, _encode, made_up_texts(len(given.queries)), ["female", "male"]),
        None,
    ),
    "load_result": lambda given: (partial(wj.load_result, given.result_folder), None),
    "AuditResult.save": _of_result(wj.AuditResult.save, "saved", overwrite=True),
    "compare": _of_result(wj.compare),
    "fit": lambda given: (_fit(given, "wring"), partial(plain.group_means, given.rows, given.codes)),
    "fit:quantile": lambda given: (_fit(given, "quantile"), partial(plain.probe, given, random_rows(100))),
    "load_debiaser": lambda given: (partial(wj.load_debiaser, given.debiaser_file), None),
    "Debiaser.__call__": _calling,
    "Debiaser.apply": _applying("apply"),
    "Debiaser.explain": _applying("explain"),
    "Debiaser.rerank": _rerank,
    "Debiaser.save": lambda given: (partial(_fit(given, "wring")().save, "saved.safetensors", True), None),
    "Debiaser.export:onnx": _export("wring", "onnx"),
    "Debiaser.export:matrix": _export("projection", "matrix"),
    **{f"metrics.{name}": _of_scores(getattr(wj.metrics, name)) for name in ("parity", "soft_parity", "soft_top_k")},
    "report.latex_table": _of_result(wj.report.latex_table),
    "report.print_summary": _of_result(wj.report.print_summary),
    "report.save_audit": _of_result(wj.report.save_audit, "page", overwrite=True),
    **{f"report.plot_{name}": _plot(getattr(wj.report, f"plot_{name}")) for name in ("frontier", "queries", "scan")},
    "report.plot_tradeoff": _plot(wj.report.plot_tradeoff),
    "report.plot_results": _plot(
        wj.report.plot_results, lambda _: (wj.load_demo()[0], {"query": wj.load_demo()[1][0]})
    ),
    "theory.rotation": _edit(wj.theory.rotation, None),
    **{f"theory.{name}": _of_cases(getattr(wj.theory, name)) for name in ("projection_terms", "wring_terms")},
    "theory.side_effects": _of_cases(wj.theory.side_effects),
    "theory.five_d": lambda given: (partial(wj.theory.five_d, np.linspace(-1, 1, given.size(30, 200_000))), None),
    "theory.amplification": lambda given: (
        partial(wj.theory.amplification, [768], 3, cases=given.size(500, 10**5)),
        None,
    ),
    "theory.verify": lambda given: (wj.theory.verify, None),
    "words.demo_vectors": lambda given: (wj.words.demo_vectors, None),
    "words.word_list": lambda given: (partial(wj.words.word_list, "occupations"), None),
    "words.load": lambda given: (
        partial(wj.words.load, given.vectors_file),
        partial(pd.read_csv, given.vectors_file, sep=" ", header=None, index_col=0),
    ),
    "words.save": lambda given: (
        partial(wj.words.save, given.vectors, "saved.txt", overwrite=True),
        partial(np.savetxt, "plain.txt", given.vectors.matrix, "%.6f"),
    ),
    "words.weat": _of_words(wj.words.weat, plain.weat, *WORD_SETS),
    "words.seat": lambda given: (partial(wj.words.seat, _encode, *WORD_SETS), None),
    "words.ect": _of_words(wj.words.ect, plain.ect, *WORD_SETS[:3]),
    "words.neighbours": _of_words(wj.words.neighbours, lambda rows: plain.nearest(rows, rows[:8]), WORD_SETS[0]),
    "words.analogy": _of_words(wj.words.analogy, lambda rows: plain.nearest(rows, rows[:1]), *WORD_SETS[0][:3]),
    "words.subspace": _of_words(wj.words.subspace, plain.word_axis, _seeds()),
    "words.fit": _of_words(wj.words.fit, plain.word_axis, "projection", _seeds()),
    "words.debias": _of_words(wj.words.debias, plain.debias_words, "projection", _seeds()),
    "words.steps": _of_words(wj.words.steps, plain.debias_words, "projection", _seeds()),
    "words.residual_bias": _of_words(wj.words.residual_bias, None, None, _seeds()),
    "words.audit": _word_audit,
    "words.debias_model": lambda given: (
        partial(
            wj.words.debias_model, TEXT_MODEL, "projection", wj.words.Concept("he", "she"), out="fair", overwrite=True
        ),
        None,
    ),
    "words.balance": lambda given: (partial(lambda path: list(wj.words.balance(path)), Path(given.corpus)), None),
    "words.train_glove": lambda given: (partial(wj.words.train_glove, Path(given.corpus), progress=False), None),
    "words.read_snli": lambda given: (partial(wj.words.read_snli, given.snli), partial(pd.read_table, given.snli)),
    "words.train_entailment": lambda given: (
        partial(wj.words.train_entailment, given.vectors, wj.words.read_snli(given.snli), epochs=1),
        None,
    ),
    "words.nli_probe": lambda given: (
        partial(wj.words.nli_probe, _neutral, sample=given.size(1000, 100_000), progress=False),
        None,
    ),
}
