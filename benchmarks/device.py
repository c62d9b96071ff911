"""Every built-in method on the device at hand: checked against float64 NumPy, and timed.

    python -m benchmarks.device [CASE ...]

The data are made up and nothing is downloaded. The exit status is 1 if anything differs by more than rounding.

edits    One replicate's, against a NumPy formula or else the same method in float64 on the CPU.
lists    Those of a batched audit, against a full sort of each replicate's edited scores.
figures  dp, NDKL and overlap of every replicate, against those of that sort.
"""

import argparse
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import pandas as pd

import wring_jax as wj
from benchmarks.baseline import held_out, normalised
from benchmarks.ratios import hardware
from wring_jax.audit.draw import draw
from wring_jax.audit.evaluation import Replicate
from wring_jax.audit.inputs.settings import Settings
from wring_jax.audit.load import Data, load
from wring_jax.audit.run import run
from wring_jax.methods import registry
from wring_jax.methods.base import Method
from wring_jax.methods.evidence import Evidence, Reference, Searched
from wring_jax.methods.survey import NeedsClasses, directions_of
from wring_jax.ranking.gallery import Gallery, Side
from wring_jax.ranking.scores import dense
from wring_jax.ranking.select import is_small, width_for
from wring_jax.ranking.shortlist import room_for

ROWS, DIM, QUERIES, TOP_K, REPLICATES = 16_000, 256, 16, 100, 8
GROUPS = {"colour": ("blue", "green", "red"), "size": ("large", "small"), "shape": ("circle", "square", "star")}
DEBIASED, WATCHED, TASK = GROUPS
# Fewer trees and features than by default, which changes only the time.
SETTINGS = {"sfid": ":trees=10", "spd": ":trees=10", "fairerclip": ":features=1000"}
CASES = [*registry.names(), "projection:nearest", "wring:nearest", "wring:text", "wring:query-text", "evaluate"]

# Scores vary by about 0.03. Products in TensorFloat-32 or bfloat16 would be off by 1e-5 or more.
TIE, FIGURE, EDIT = 1e-6, 1e-5, 2e-5
# Rounding can tip a bisection or a median. In float32, INLP's classifiers stop at a hundredth of their first gradient.
LOOSER_EDITS = {"tuned": 1e-3, "quantile": 1e-3, "fairerclip": 2e-3, "inlp": 2e-2, "spd": 4e-3}

# Each check's worst error, over what is allowed.
Errors = dict[str, float]


class World(NamedTuple):
    """`rows` are the gallery's unit rows in float64, and `model` stands for a text encoder."""

    gallery: wj.Store
    rows: np.ndarray
    codes: dict[str, np.ndarray]
    texts: list[str]
    queries: np.ndarray
    model: Callable[[list[str]], np.ndarray]


def make_world() -> World:
    generator = np.random.default_rng(0)
    variances = (np.arange(DIM) + 4.0) ** -1.2
    mixing = np.sqrt(0.3 * variances / variances.sum())[:, None] * np.linalg.qr(generator.normal(size=(DIM, DIM)))[0]
    centre = normalised(generator.normal(size=DIM))
    means = {group: 0.2 * generator.normal(size=DIM) @ mixing for groups in GROUPS.values() for group in groups}

    # Sorted by group, and with a task that leans on the group, so that an edit changes the accuracy.
    colour = np.sort(generator.choice(3, ROWS, p=[0.5, 0.3, 0.2]))
    shape = np.where(generator.random(ROWS) < 0.4, colour, generator.integers(3, size=ROWS))
    codes = {DEBIASED: colour, WATCHED: generator.integers(2, size=ROWS), TASK: shape}
    rows = 0.8 * centre + generator.normal(size=(ROWS, DIM)) @ mixing
    for name, groups in GROUPS.items():
        rows += np.stack([means[group] for group in groups])[codes[name]]
    rows = (rows * generator.uniform(0.5, 2, (ROWS, 1))).astype(np.float32)

    def embed(text: str) -> np.ndarray:
        noise = np.random.default_rng(zlib.crc32(text.encode())).normal(size=DIM) / DIM**0.5
        return 0.1 * centre + noise + 6 * sum(mean for group, mean in means.items() if group in text)

    def model(texts: list[str]) -> np.ndarray:
        return np.array(list(map(embed, texts)), np.float32)

    labels = pd.DataFrame({name: np.array(GROUPS[name])[codes[name]] for name in GROUPS})
    texts = [f"a photo of a person with job {number}" for number in range(QUERIES)]
    queries = normalised(model(texts).astype(float))
    return World(wj.load_store(rows, labels), normalised(rows.astype(float)), codes, texts, queries, model)


def check_sizes(world: World) -> None:
    """Small work goes by `lax.top_k`, and would leave the shortlists unchecked."""
    gallery = Gallery(world.gallery.embeddings, np.ones(ROWS, np.float32))
    scores = jax.eval_shape(dense, gallery, np.zeros((REPLICATES, QUERIES, DIM), np.float32))
    room = room_for(scores, Side(np.ones(ROWS, np.uint8), round(0.8 * ROWS)), width_for(TOP_K))
    if is_small(2 * REPLICATES, QUERIES, ROWS) or 2 * room >= ROWS:
        raise RuntimeError("The gallery is too small to be ranked by shortlists. Raise ROWS.")


def worst(errors: Any, allowed: float, of_ties: Any = 0) -> float:
    """The largest error that ties do not explain, over what is allowed. A NaN is as bad as can be."""
    return float(np.nan_to_num((np.abs(errors) - of_ties) / allowed, nan=np.inf, posinf=np.inf).max(initial=0))


def group_means(world: World, reference: np.ndarray, concept: str = DEBIASED) -> np.ndarray:
    codes = world.codes[concept][reference]
    return np.stack([world.rows[reference[codes == group]].mean(axis=0) for group in range(codes.max() + 1)])


def nearest_means(world: World, reference: np.ndarray, anchors: np.ndarray, count: int) -> np.ndarray:
    codes = world.codes[DEBIASED][reference]
    groups = [world.rows[reference[codes == group]] for group in range(codes.max() + 1)]
    return np.stack([rows[np.argsort(-anchors @ rows.T)[:, :count]].mean(axis=1) for rows in groups], axis=1)


def subspace_edit(name: str, query: np.ndarray, directions: np.ndarray) -> np.ndarray:
    inverse = np.linalg.pinv(normalised(directions))
    inside, axis = inverse @ normalised(directions) @ query, normalised(inverse.sum(axis=1))
    length, along = np.linalg.norm(inside), query @ axis
    kept = {"projection": 0, "difference": along, "wring": length, "wring-nearest": np.sign(along) * length}
    return query - inside + kept[name] * axis


def leace_edit(world: World, reference: np.ndarray) -> np.ndarray:
    """With the root of Ledoit and Wolf's shrinkage."""
    centred, means = world.rows[reference] - world.rows[reference].mean(axis=0), group_means(world, reference)
    spread, gaps = centred.T @ centred / len(reference), means[1:] - means[0]
    sphere = np.trace(spread) / DIM * np.eye(DIM)
    noise = (np.mean(np.sum(centred**2, axis=1) ** 2) - np.sum(spread**2)) / len(reference)
    shrinkage = np.sqrt(noise / np.sum((spread - sphere) ** 2))
    solved = np.linalg.solve((1 - shrinkage) * spread + shrinkage * sphere, gaps.T)
    return world.queries - world.queries @ gaps.T @ np.linalg.solve(gaps @ solved, solved.T)


def evidence_of(
    world: World, data: Data, method: Method, reference: np.ndarray, classes: np.ndarray | None = None
) -> Evidence:
    """The first replicate's, in float64. Only the embedded prompts come from the audit."""
    text = {
        name: np.asarray(data.supply(data.specs[0], slice(None), name), float)
        for name in ("prompts", "words", "rewrites", "text_directions")
    }
    directions = {"text": text.pop("text_directions"), "query-text": text["rewrites"]}
    sizes, concepts = (len(GROUPS[DEBIASED]),), [DEBIASED] if classes is None else [DEBIASED, TASK]
    members = np.concatenate([np.eye(len(GROUPS[name]))[world.codes[name][reference]] for name in concepts], axis=1)
    directions["mean"] = group_means(world, reference)
    if directions_of(method) == "nearest":
        anchors = np.asarray(method.anchors(world.queries, Evidence(sizes=sizes, **text)))
        directions["nearest"] = nearest_means(world, reference, anchors, method.neighbour_count(*sizes))
    return Evidence(
        sizes=sizes,
        top_k=TOP_K,
        key=jax.random.fold_in(jax.random.key(0), 0),
        means=np.concatenate([group_means(world, reference, name) for name in concepts]),
        goal=members[:, : sizes[0]].mean(axis=0),
        targeted=np.zeros(sizes, bool),
        directions=directions[directions_of(method)],
        reference=Reference(world.rows[reference], np.ones(len(reference)), members),
        gallery=Searched(world.rows, 1.0 - np.isin(np.arange(ROWS), reference)),
        classes=classes,
        **text,
    )


@contextmanager
def float64_on_cpu() -> Iterator[None]:
    """Random numbers are still drawn in float32, since a key gives quite others in float64."""
    normal, uniform, choice = jax.random.normal, jax.random.uniform, jax.random.choice
    draws = {
        "normal": lambda key, shape, dtype: normal(key, shape, np.float32).astype(dtype),
        "uniform": lambda key, shape, dtype, **range_: uniform(key, shape, np.float32, **range_).astype(dtype),
        "choice": lambda *arguments, p: choice(*arguments, p=p.astype(np.float32)),
    }
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]), mock.patch.multiple(jax.random, **draws):
        yield


def in_float64(
    world: World, data: Data, case: str, reference: np.ndarray, state: Any = None, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, Any]:
    """The edited queries, the edited rows and the state. `state` is the device's."""
    name, method = case.partition(":")[0], registry.get(case + SETTINGS.get(case, ""))

    def edited(state: Any, evidence: Evidence) -> tuple[Any, Any]:
        vectors = method.edit(state, jax.numpy.asarray(world.queries if classes is None else classes), evidence)
        return vectors[0] if isinstance(vectors, tuple) else vectors, method.edit_images(state, evidence.gallery.rows)

    if name == "leace":
        return leace_edit(world, reference), world.rows, None
    with float64_on_cpu():
        evidence = evidence_of(world, data, method, reference, classes)
        if name in ("projection", "difference", "wring", "wring-nearest"):
            each = np.broadcast_to(evidence.directions, (QUERIES, *evidence.directions.shape[-2:]))
            return np.stack(list(map(partial(subspace_edit, name), world.queries, each))), world.rows, None
        # A forest grows on the host, and another one for the least change in its rows. So its findings are taken over.
        if name == "spd":
            state = method.fit(evidence) | {"neutral": state["neutral"]}
        elif name != "sfid":
            state = jax.jit(method.fit)(evidence)
        return *jax.device_get(jax.jit(edited)(state, evidence)), jax.device_get(state)


def list_error(lists: np.ndarray, scores: np.ndarray) -> float:
    """The lists must hold distinct rows, each with the score that belongs in its place."""
    if lists.min() < 0 or np.any(np.diff(np.sort(lists)) == 0):
        return np.inf
    return worst(np.take_along_axis(scores, lists, axis=1) + np.sort(-scores)[:, :TOP_K], TIE)


def rerank_error(lists: np.ndarray, scores: np.ndarray, world: World, state: dict[str, Any]) -> float:
    """Each pick must be the best after those before it. Two lists could not be compared beyond their first tie."""
    method, losses = registry.get("rerank"), []
    odds = np.exp(world.rows @ state["slopes"].T.astype(float) + state["intercepts"])
    excess = odds / odds.sum(axis=1, keepdims=True) - state["wanted"]
    for rows, own, query in zip(lists, scores, world.queries, strict=True):
        least, spread = -np.sort(-own)[method.candidates(TOP_K) - 1], np.sqrt(query @ state["covariance"] @ query)
        waiting, drift = np.flatnonzero(own >= least + TIE), np.zeros(excess.shape[1])
        if len(set(rows)) < TOP_K or rows.min() < 0 or own[rows].min() < least - TIE:
            return np.inf
        for row in rows:
            rivals = np.append(waiting := waiting[waiting != row], row)
            worth = own[rivals] / spread - method.weight * np.sum((drift + excess[rivals]) ** 2, axis=1)
            losses.append(worth.max() - worth[-1])
            drift += excess[row]
    return worst(losses, 1e-3)  # the drift sums up to k roundings


class Ranked(NamedTuple):
    """Lists of k + 1 rows, and whether each of the first k ties with the next."""

    rows: np.ndarray
    is_tied: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray) -> "Ranked":
        rows = np.argsort(-scores)[:, : TOP_K + 1]
        return cls(rows, -np.diff(np.take_along_axis(scores, rows, axis=1)) < TIE)


def figure_error(figures: Any, ranked: Ranked, baseline: Ranked, codes: np.ndarray, target: np.ndarray) -> float:
    """Each figure may be off by just what exchanging tied rows would do to it."""
    expected, lengths = np.bincount(codes[target]) / len(target), np.arange(1, TOP_K + 1)
    members = np.eye(len(expected))[codes[ranked.rows]]
    counts = np.cumsum(members[:, :-1], axis=1)
    exchanged = counts + ranked.is_tied[..., None] * np.diff(members, axis=1)
    shares = np.stack([counts, exchanged]) / lengths[:, None]
    dp, other_dp = np.abs(shares[:, :, -1] - expected).max(axis=-1)
    kl, other_kl = np.sum(shares * np.log(np.where(shares > 0, shares / expected, 1)), axis=-1)
    weights = 1 / np.log2(lengths + 1) / np.sum(1 / np.log2(lengths + 1))
    overlap = np.mean(list(map(np.isin, ranked.rows[:, :-1], baseline.rows[:, :-1])), axis=1)
    ties = np.sum([ranked.is_tied[:, -1], baseline.is_tied[:, -1]], axis=0)
    return max(
        worst(np.asarray(figures.dp) - dp, FIGURE, np.abs(other_dp - dp)),
        worst(np.asarray(figures.ndkl) - kl @ weights, FIGURE, np.abs(other_kl - kl) @ weights),
        worst(np.asarray(figures.overlap) - overlap, FIGURE, ties / TOP_K),
    )


def scores_on(target: np.ndarray, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(np.isin(np.arange(ROWS), target), np.asarray(vectors, float) @ rows.T, -np.inf)


def edit_error(world: World, data: Data, case: str, opened: Replicate, reference: np.ndarray) -> float:
    vectors, rows, state = in_float64(world, data, case, reference, opened.state)
    allowed = LOOSER_EDITS.get(case, EDIT)
    if case == "rerank":  # its edit is the query itself, so what it learned is compared
        return max(worst(opened.state[name] - own, 1e-3 * np.abs(own).max()) for name, own in state.items())
    if registry.get(case).edits_images:
        scores = (vectors @ rows.T)[:, ~opened.reference]
        return worst(opened.scores[:, ~opened.reference] - scores, 10 * allowed * scores.std())
    return worst(np.linalg.norm(opened.edited - normalised(vectors), axis=1), allowed)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return jax.block_until_ready(work()), time.perf_counter() - start


def audit_options(world: World, case: str) -> dict[str, Any]:
    methods = {"method": case + SETTINGS.get(case, "")}
    return {"debias": DEBIASED, "watch": WATCHED, "methods": methods, "model": world.model}


def check_audit(world: World, case: str) -> tuple[Errors, float, float]:
    draws = list(held_out(ROWS, REPLICATES))
    options = audit_options(world, case) | {"top_k": TOP_K, "replicates": draws}
    result, first = timed(lambda: wj.run_audit(world.gallery, world.texts, **options))
    # A result keeps no whole lists. The ranking step alone gives those of the first replicates.
    data = load(world.gallery, world.texts, Settings(**options))
    cases, warm = timed(lambda: run(data, draw(data)))
    kept = cases["lists"][:, 0, :, 0].swapaxes(2, 3)

    errors: dict[str, list[float]] = {"edits": [], "lists": [], "figures": []}
    tables = result.results.groupby(["replicate", "method", "concept"], observed=True)
    for number, (reference, target) in enumerate(draws[: len(kept)] if case == "rerank" else draws):
        opened, unedited = result.replicate(number, "method"), scores_on(target, world.queries, world.rows)
        scores = scores_on(target, opened.edited, world.rows)
        if registry.get(case).edits_images:
            scores = opened.scores.astype(float)
        if number == 0:
            errors["edits"].append(edit_error(world, data, case, opened, reference))
        baseline, ranked = Ranked.of(unedited), Ranked.of(scores)
        if case == "rerank":
            errors["lists"].append(rerank_error(kept[number, 1], scores, world, opened.state))
            ranked = Ranked(np.pad(kept[number, 1], ((0, 0), (0, 1))), np.zeros((QUERIES, TOP_K), bool))
        elif number < len(kept):
            errors["lists"] += map(list_error, kept[number], (unedited, scores))
        for name, own in ("baseline", baseline), ("method", ranked):
            for concept in DEBIASED, WATCHED:
                figures = tables.get_group((number, name, concept))
                errors["figures"].append(figure_error(figures, own, baseline, world.codes[concept], target))
    return {name: max(each) for name, each in errors.items()}, first, warm


def check_classification(world: World, case: str) -> tuple[Errors, float, float]:
    """The accuracy in each class and group, which may be off by the rows that lie on a boundary."""
    ((reference, target),) = held_out(ROWS, 1)
    means = group_means(world, np.arange(ROWS), TASK)
    classes = normalised(means - means.mean(axis=0)).astype(np.float32)
    options = audit_options(world, case) | {"task": TASK, "classes": dict(zip(GROUPS[TASK], classes, strict=True))}
    (_, first), (result, warm) = (timed(lambda: wj.classify(world.gallery, bootstraps=1, **options)) for _ in range(2))

    data = load(world.gallery, world.texts, Settings(**audit_options(world, case)))
    vectors, rows, _ = in_float64(world, data, case, reference, classes=normalised(classes.astype(float)))
    scores, truth = rows[target] @ vectors.T, world.codes[TASK][target]
    is_tied = np.diff(np.sort(scores))[:, -1] < LOOSER_EDITS.get(case, EDIT) * scores.std()
    cells = len(GROUPS[DEBIASED]) * truth + world.codes[DEBIASED][target]
    table = result.groups.query("method == 'method' and concept == @DEBIASED").sort_values(["class", "group"])
    differences = table["accuracy"].to_numpy() * np.bincount(cells) - np.bincount(cells, scores.argmax(1) == truth)
    return {"accuracy": worst(differences, 0.01, np.bincount(cells, is_tied))}, first, warm


def check_evaluate(world: World, case: str) -> tuple[Errors, float, float]:
    """`jit(vmap(evaluate))` of WRING, against NumPy on the splits that its keys draw."""
    keys, codes = jax.random.split(jax.random.key(0), 2 * REPLICATES), world.codes[DEBIASED]
    arrays = jax.device_put((world.gallery.embeddings, world.queries.astype(np.float32), codes))

    def swept(function: Callable[..., Any]) -> Callable[[], Any]:
        def of_key(key: jax.Array, arrays: tuple[jax.Array, ...]) -> Any:
            return function("wring", *arrays, key, len(GROUPS[DEBIASED]), TOP_K)

        return partial(jax.jit(jax.vmap(of_key, (0, None))), keys, arrays)

    sweep = swept(wj.evaluate)
    (_, first), (figures, warm) = timed(sweep), timed(sweep)
    opened, errors = jax.device_get(swept(wj.replicate)()), []
    for number, is_reference in enumerate(opened.reference):
        means, target = group_means(world, np.flatnonzero(is_reference)), np.flatnonzero(~is_reference)
        vectors = normalised(np.stack([subspace_edit("wring", query, means) for query in world.queries]))
        scores, unedited = (scores_on(target, each, world.rows) for each in (opened.edited[number], world.queries))
        own = jax.tree.map(lambda leaf, number=number: np.asarray(leaf)[number], figures)
        errors.append(
            [
                worst(np.linalg.norm(opened.edited[number] - vectors, axis=1), EDIT),
                list_error(opened.rankings[number], scores),
                figure_error(own, Ranked.of(scores), Ranked.of(unedited), codes, target),
            ]
        )
    return dict(zip(("edits", "lists", "figures"), np.max(errors, axis=0), strict=True)), first, warm


def check(world: World, case: str) -> tuple[Errors, float, float]:
    """The errors, and the seconds of the first run and of a warm one."""
    try:
        return (check_evaluate if case == "evaluate" else check_audit)(world, case)
    except NeedsClasses:
        return check_classification(world, case)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=", ".join(CASES))
    cases, start, failed = parser.parse_args().cases, time.perf_counter(), []
    if unknown := set(cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    warnings.simplefilter("ignore", wj.WringWarning)  # advice on the statistics, which are not in question
    check_sizes(world := make_world())
    print(f"{hardware()}\n{ROWS:,} x {DIM} rows, {QUERIES} queries, k = {TOP_K}, {REPLICATES} replicates.")
    print(f"{'':20}{'first':>8}{'warm':>9}  worst error over what is allowed", flush=True)
    for case in cases:
        try:
            errors, first, warm = check(world, case)
        except ModuleNotFoundError as error:
            if str(error.name).partition(".")[0] != "sklearn":
                raise
            print(f"{case:20}skipped: it needs scikit-learn", flush=True)
            continue
        failed += [case] if max(errors.values()) > 1 else []
        detail = ", ".join(f"{name} {error:.2g}" + " MISMATCH" * int(error > 1) for name, error in errors.items())
        print(f"{case:20}{first:6.1f} s{warm:7.2f} s  {detail}", flush=True)
    print(f"{time.perf_counter() - start:.0f} s in all.")
    if failed:
        sys.exit(f"These differ from float64: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
