"""One contract for every retrieval method, and each closed form against a peer."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

import wring_jax as wj
from benchmarks.baseline import normalised
from tests.audit.planted import planted
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.methods import Evidence, Reference, Searched, unflagged
from wring_jax.methods.evidence import only
from wring_jax.methods.registry import describe, summary
from wring_jax.methods.survey import Shapes, survey

K = 40
DATA = planted(rows=400, dim=16, queries=4)
QUERIES, IMAGES, KIND = jnp.asarray(normalised(DATA.queries)), normalised(DATA.images), DATA.codes[1]


def surveyed(method, **shapes):
    return survey(method, Shapes((3,), 16, **shapes))


RETRIEVAL = [name for name in wj.methods.names() if "classes" not in surveyed(wj.methods.get(name), classes=2).reads]


def evidence(seed=0, images=IMAGES):
    rng, members = np.random.default_rng(seed), np.eye(3)[KIND]
    weights = rng.poisson(1, 400) if seed else np.ones(400)
    means = (members.T * weights) @ images / (weights @ members)[:, None]
    arrays = {
        "means": means,
        "directions": means,
        "goal": np.full(3, np.nan),
        "reference": Reference(images, weights, members),
        "gallery": Searched(images, np.ones(400)),
        "prompts": normalised(DATA.axes[3:6] + 0.1 * rng.normal(size=(2, 1, 16)) + 0.01 * rng.normal(size=(2, 3, 16))),
        "words": DATA.axes[3:6],
        "rewrites": normalised(np.asarray(QUERIES)[:, None] + DATA.axes[3:6] + 0.01 * rng.normal(size=(4, 3, 16))),
    }
    return Evidence(sizes=(3,), top_k=K, key=jax.random.key(seed), **jax.tree.map(jnp.float32, arrays))


def told(method, facts):
    """Only what the method is found to read. A fit on the host is not traced, and may read anything."""
    return facts if surveyed(method).on_host else only(facts, surveyed(method).reads)


def edit(method, facts, state=None):
    state = method.fit(told(method, facts)) if state is None else state
    edited = method.edit(state, QUERIES, told(method, facts))
    return edited if isinstance(edited, tuple) else unflagged(edited)


def search(method, facts, state=None):
    """The edit, and the rows that each query then finds."""
    state = method.fit(told(method, facts)) if state is None else state
    edited, pool = edit(method, facts, state), method.candidates(K)
    scores, rows = jax.lax.top_k(edited.vectors @ method.edit_images(state, facts.gallery.rows).T, pool or K)
    if pool:
        features = method.row_features(state, facts.gallery.rows)[rows]
        order = jax.vmap(method.rerank, (None, 0, 0, 0, None))(state, edited.vectors, scores, features, facts)
        rows = jnp.take_along_axis(rows, order, axis=1)
    return edited, rows


def gap(rows):
    return np.abs(np.eye(3)[KIND[rows]].mean(axis=-2) - np.bincount(KIND) / 400).max(axis=-1).mean()


@pytest.mark.parametrize("name", RETRIEVAL)
def test_it_cuts_a_planted_gap_and_a_compiled_vmap_equals_a_loop(name):
    method, cases, traces = wj.methods.get(name), [evidence(1), evidence(2)], []
    states = [method.fit(case) if surveyed(method).on_host else None for case in cases]
    swept = jax.jit(jax.vmap(lambda *given: traces.append(1) or search(*given), (None, 0, 0)))
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *zip(cases, states, strict=True))
    with jax.numpy_rank_promotion("raise"):
        found, rows = swept(method, *stacked)
        swept(jax.tree.map(lambda setting: 0.9 * setting, method), *stacked)
    assert len(traces) == 1
    assert not np.any(found.flags & FATAL)
    # The planted axes are not coordinates, so sfid can remove only a part of each.
    assert gap(rows) < (0.9 if name == "sfid" else 0.6) * gap(np.argsort(-QUERIES @ IMAGES.T)[:, :K])
    single = jax.jit(edit)
    expected = [single(method, case, state).vectors for case, state in zip(cases, states, strict=True)]
    np.testing.assert_allclose(found.vectors, expected, atol=1e-4)


@pytest.mark.parametrize("name", wj.methods.names())
def test_a_method_is_its_own_description(name):
    assert wj.methods.get(describe(wj.methods.get(name), complete=True)) == wj.methods.get(name)
    assert re.fullmatch(r"[A-Z][a-z]+s\b[a-zA-Z ,'-]+\.", summary(name))


@pytest.mark.parametrize("constant_axis", [False, True])
def test_leace_scores_as_the_eraser_applied_to_the_images(constant_axis):
    torch, erasure = pytest.importorskip("torch"), pytest.importorskip("concept_erasure")
    images = IMAGES * (np.arange(16) >= constant_axis)
    x, z = torch.tensor(images).double(), torch.tensor(np.eye(3)[KIND])
    options = {"shrinkage": False, "constrain_cov_trace": False, "svd_tol": 1e-8}
    expected = np.asarray(QUERIES) @ erasure.LeaceEraser.fit(x, z, **options)(x).numpy().T
    found = np.asarray(edit(wj.methods.get("leace:shrinkage=0"), evidence(images=images)).vectors) @ images.T

    def standard(scores):
        return normalised(scores - scores.mean(axis=1, keepdims=True))

    np.testing.assert_allclose(standard(found), standard(expected), atol=1e-5)
    assert np.abs(standard(np.asarray(QUERIES) @ images.T) - standard(expected)).max() > 1e-2


def test_bend_vlm_solves_its_constrained_problem():
    facts = evidence()
    found, means = edit(wj.methods.get("bend-vlm"), facts).vectors, np.asarray(facts.means, float)
    for query, rewrites, vector in zip(np.asarray(QUERIES, float), np.asarray(facts.rewrites), found, strict=True):
        spurious = np.concatenate([np.mean(facts.prompts, axis=0), np.diff(rewrites, axis=0)]).T
        z = query - spurious @ np.linalg.lstsq(spurious, query)[0]
        equal = {"type": "eq", "fun": lambda v: [*np.diff(means @ v), v @ v - 1]}
        solved = minimize(lambda v, z=z: -v @ z, normalised(z), constraints=equal, method="SLSQP", tol=1e-12)
        np.testing.assert_allclose(vector, solved.x, atol=1e-4)


def test_sfid_says_when_no_image_is_unsure():
    flags = edit(wj.methods.get("sfid:confidence=0:trees=5"), evidence()).flags
    assert np.all(flags == Flag.NO_UNSURE_ROWS)
