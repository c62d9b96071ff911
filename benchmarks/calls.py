"""The calls and commands that users make, each beside a few lines of plain NumPy. The worst gaps come first.

    python -m benchmarks.calls [CASE ...]

Each case is a new process with an empty cache, timed in processor seconds. Cold is the first call, and warm is the
quickest of those after it. A call's time leaves out the imports, and a command's includes them. A gap is a figure over
its target; the figures with no target follow. The case `scan` needs the default model.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import wring_jax as wj
from benchmarks.baseline import best, held_out, normalised, sweep
from benchmarks.galleries import run_module
from benchmarks.ratios import show

ROWS, DIM, TOP_K, REPLICATES = 3000, 256, 50, 100
GENDERED = re.compile(r"\b(wom[ae]n|m[ae]n|female|male|girl|boy|she|he)s?\b")
PLAIN_APPLY = """
import numpy as np
rows, queries, labels = np.load("gallery.npy"), np.load("queries.npy"), np.loadtxt("labels.csv", str, skiprows=1)
means = np.stack([rows[labels == group].mean(axis=0) for group in np.unique(labels)])
np.save("plain.npy", queries - queries @ np.linalg.pinv(means) @ means)
"""
PLAIN_WORDS = """
import numpy as np, pandas as pd
table = pd.read_csv("vectors.txt", sep=" ", header=None, index_col=0)
rows = table.to_numpy() / np.linalg.norm(table, axis=1, keepdims=True)
"""
PLAIN_WEAT = """
leanings = rows[:16] @ (rows[16:24].mean(axis=0) - rows[24:32].mean(axis=0))
shuffled = np.random.default_rng(0).permuted(np.tile(leanings, (10_000, 1)), axis=1)
print(np.mean(shuffled[:, :8].sum(axis=1) > leanings[:8].sum()))
"""
PLAIN_DEBIAS = """
axis = np.linalg.svd(rows[:8] - rows[8:16])[2][0]
pd.DataFrame(rows - np.outer(rows @ axis, axis), table.index).to_csv("plain.txt", sep=" ", float_format="%.6f")
"""
WORD_SETS = [",".join(f"w{row}" for row in range(start, start + 8)) for start in (0, 8, 16, 24)]

Work = Callable[[], object]


class Case(NamedTuple):
    """`make` gives our work and the plain work. `most` is a ratio to the plain work, unless it is `in_seconds`."""

    title: str
    make: Callable[[], tuple[Work, Work | None]]
    judged: str
    most: float | None = None
    in_seconds: bool = False
    calls: int = 1  # in each timing, for work that is too quick for the clock


class Timing(NamedTuple):
    cold: float
    warm: float
    plain: float | None
    later_programs: int


def random_rows(rows: int, dim: int = DIM) -> np.ndarray:
    return np.random.default_rng(rows).standard_normal((rows, dim), np.float32)


def gallery() -> tuple[np.ndarray, np.ndarray]:
    """Unit rows, and each one's gender as 0 or 1."""
    codes = np.arange(ROWS) % 2
    return normalised(random_rows(ROWS) + random_rows(1) + 0.3 * random_rows(2)[codes]), codes


def labels_of(codes: np.ndarray) -> dict[str, np.ndarray]:
    return {"gender": np.array(["Female", "Male"])[codes]}


def fitter(method: str) -> Callable[[], "wj.Debiaser"]:
    rows, codes = gallery()
    return partial(wj.fit, rows, labels=labels_of(codes), debias="gender", method=method, top_k=TOP_K)


def group_means(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.stack([rows[codes == code].mean(axis=0) for code in (0, 1)])


def plain_wring() -> Callable[[np.ndarray], np.ndarray]:
    directions = normalised(group_means(*gallery()))
    basis, axis = np.linalg.qr(directions.T)[0], normalised(directions.sum(axis=0))

    def edit(queries: np.ndarray) -> np.ndarray:
        inside = queries @ basis
        return queries - inside @ basis.T + np.linalg.norm(inside, axis=1, keepdims=True) * axis

    return edit


def made_up_texts(number: int) -> list[str]:
    """Phrases from 5,000 made-up words. Every tenth names a gender."""
    generator = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in generator.choice(list("abcdefghilmnoprstu"), (5000, 7))])
    phrases = enumerate(generator.choice(words, (number, 3)).tolist(), 1)
    return [f"a photo of a {a} {b if row % 10 else 'woman'} with {c}" for row, (a, b, c) in phrases]


def applying(number: int) -> tuple[Work, Work]:
    debiaser, edit, queries, texts = fitter("wring")(), plain_wring(), random_rows(number), made_up_texts(number)

    def plain() -> np.ndarray:
        asks = np.array([bool(GENDERED.search(text.lower())) for text in texts])
        return np.where(asks[:, None], queries, edit(queries))

    return partial(debiaser.apply, queries, texts=texts), plain


def reranking() -> tuple[Work, Work]:
    debiaser, (rows, codes), (query,), calls = fitter("rerank")(), gallery(), random_rows(1), count()
    pool, axis = debiaser.method.candidates(TOP_K), np.subtract(*group_means(rows, codes))

    def plain() -> list[int]:
        scores, excess, drift, page = rows[:pool] @ query, np.tanh(rows[:pool] @ axis), 0.0, []
        for _ in range(TOP_K):
            page.append(np.argmax(scores - (drift + excess) ** 2))
            scores[page[-1]], drift = -np.inf, drift + excess[page[-1]]
        return page

    return lambda: debiaser.rerank(query, rows[: pool - next(calls) % (pool - 1)]), plain


def scanning() -> tuple[Work, Work]:
    images, queries = wj.load_demo()
    rows, codes = np.asarray(images.embeddings, np.float32), images.labels["background"].factorize()[0]
    texts = random_rows(400, rows.shape[1])
    return (
        lambda: wj.run_audit(images, queries, debias="background", top_k=TOP_K, scan=True).summary,
        lambda: sweep(rows, [codes], texts, TOP_K, held_out(len(rows), REPLICATES)),
    )


def classifying() -> tuple[Work, Work]:
    (rows, codes), classes, edit = gallery(), random_rows(3), plain_wring()
    truth = np.argmax(rows @ classes.T, axis=1)
    options = {"labels": labels_of(codes) | {"task": np.array(list("abc"))[truth]}, "task": "task", "debias": "gender"}

    def plain() -> list[np.ndarray]:
        return [
            np.bincount(codes[target], np.argmax(rows[target] @ version.T, axis=1) == truth[target])
            for _, target in held_out(ROWS, REPLICATES)
            for version in (classes, edit(classes))
        ]

    return partial(wj.classify, rows, classes=dict(zip("abc", classes, strict=True)), **options), plain


def evaluating() -> tuple[Work, Work]:
    import jax

    (rows, codes), queries, key, evaluate = gallery(), random_rows(30), jax.random.key(0), wj.evaluate
    return (
        lambda: jax.block_until_ready(evaluate("wring", rows, queries, codes, key, 2, TOP_K)),
        lambda: sweep(rows, [codes], queries, TOP_K, held_out(ROWS, 1)),
    )


def fitting_quantile() -> tuple[Work, Work]:
    (rows, codes), queries = gallery(), random_rows(100)

    def plain() -> np.ndarray:
        """Only a probe and some lists, which is the least that such a fit needs."""
        return (rows @ np.linalg.solve(np.cov(rows.T), group_means(rows, codes).T))[best(queries @ rows.T, TOP_K)]

    return fitter("quantile"), plain


def exporting() -> tuple[Work, None]:
    import onnx  # noqa: F401  Imports are not timed.
    import onnxruntime  # noqa: F401

    return partial(fitter("wring")().export, "edit.onnx", "onnx", edit_named=True, overwrite=True), None


def measuring_bias() -> tuple[Work, Work]:
    vectors, (first, second), bias = random_rows(1_000_000, 64), random_rows(2, 64), wj.bias
    return (
        lambda: np.asarray(bias(vectors, first, second)),
        lambda: vectors @ (normalised(first) - normalised(second)) / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)),
    )


def python(*arguments: str) -> Work:
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def wring(line: str) -> Work:
    return python("-m", "wring_jax", *line.split())


def fit_then_apply() -> tuple[Work, Work]:
    rows, codes = gallery()
    np.save("gallery.npy", rows)
    np.save("queries.npy", random_rows(30))
    np.savetxt("labels.csv", labels_of(codes)["gender"], "%s", header="gender", comments="")
    fit = wring("fit gallery.npy --labels labels.csv --debias gender --method wring -o fix.safetensors --overwrite")
    apply = wring("apply fix.safetensors queries.npy -o edited.npy --overwrite")
    return lambda: (fit(), apply()), python("-c", PLAIN_APPLY)


def on_words(line: str, plain: str) -> tuple[Work, Work]:
    rows = random_rows(20_000, 100).astype(float).round(5).tolist()
    lines = (f"w{number} {' '.join(map(str, row))}\n" for number, row in enumerate(rows))
    Path("vectors.txt").write_text("".join(lines))
    return wring(f"words {line.format(*WORD_SETS)}"), python("-c", PLAIN_WORDS + plain)


WEAT = "weat vectors.txt --x {} --y {} --a {} --b {}"
DEBIAS = "debias vectors.txt --method projection --first {} --second {} -o debiased.txt --overwrite"
CASES = {
    "apply-many": Case("apply on 100,000 queries with texts", partial(applying, 100_000), "warm", 4),
    "apply-one": Case(
        "apply on one query with its text", partial(applying, 1), "warm", 3e-4, in_seconds=True, calls=200
    ),
    "rerank": Case("rerank with another number of candidates", reranking, "warm", calls=20),
    "scan": Case("An audit with scan=True", scanning, "cold", 8),
    "classify": Case("classify", classifying, "cold"),
    "evaluate": Case("evaluate", evaluating, "cold"),
    "quantile": Case("fit of quantile", fitting_quantile, "cold"),
    "onnx": Case("ONNX export of wring", exporting, "cold", 0.5, in_seconds=True),
    "bias": Case("bias of a million vectors", measuring_bias, "warm", 2),
    "fit-apply": Case("wring fit, then wring apply", fit_then_apply, "warm", 20),
    "weat": Case("wring words weat", partial(on_words, WEAT, PLAIN_WEAT), "warm", 1.5),
    "debias": Case("wring words debias", partial(on_words, DEBIAS, PLAIN_DEBIAS), "warm", 1.5),
    "verify": Case("wring verify", lambda: (wring("verify"), None), "cold", 6.5, in_seconds=True),
    "synthetic": Case(
        "wring synthetic", lambda: (wring("synthetic -o studies --overwrite"), None), "cold", 4.5, in_seconds=True
    ),
}


def processor_seconds(work: Work, calls: int = 1) -> float:
    """For one call, with the processes that it starts."""

    def clock() -> float:
        times = os.times()
        return time.process_time() + times.children_user + times.children_system

    start = clock()
    for _ in range(calls):
        work()
    return (clock() - start) / calls


def run_case(case: Case, repeats: int) -> Timing:
    import jax

    compiled = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    warnings.simplefilter("ignore", wj.WringWarning)
    ours, plain = case.make()
    cold = processor_seconds(ours)
    compiled.clear()

    def warm(work: Work) -> float:
        return min(processor_seconds(work, case.calls) for _ in range(repeats))

    return Timing(cold, warm(ours), plain and warm(plain), sum("backend_compile" in event for event in compiled))


def measure(name: str, repeats: int) -> Timing:
    environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    with TemporaryDirectory() as folder:
        options = name, "--repeats", repeats, "--within", folder
        ran = run_module("benchmarks.calls", *options, environment=environment | {"WRING_CACHE": folder})
    return Timing(*json.loads(ran.output.splitlines()[-1]))


def figure(case: Case, timing: Timing) -> float:
    seconds = getattr(timing, case.judged)
    return seconds if case.in_seconds else seconds / timing.plain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--within", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    if arguments.within:
        os.chdir(arguments.within)
        return print(json.dumps(run_case(CASES[arguments.cases[0]], arguments.repeats)))
    timings = {name: measure(name, arguments.repeats) for name in arguments.cases or CASES}

    def gap(name: str) -> tuple[bool, float]:
        return CASES[name].most is not None, figure(CASES[name], timings[name]) / (CASES[name].most or 1)

    for name in sorted(timings, key=gap, reverse=True):
        case, timing = CASES[name], timings[name]
        unit = "seconds" if case.in_seconds else "times plain"
        plain = f", plain {timing.plain:.3g}" if timing.plain else ""
        detail = f"processor seconds: cold {timing.cold:.3g}, warm {timing.warm:.3g}{plain}"
        show(f"{case.title}, {case.judged}, in {unit}", figure(case, timing), detail, at_most=case.most)
    if "rerank" in timings:
        programs = timings["rerank"].later_programs
        show(f"{CASES['rerank'].title}: programs", programs, "after the first call", at_most=0)


if __name__ == "__main__":
    main()
