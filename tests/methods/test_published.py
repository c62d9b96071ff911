"""The defining property of each published baseline, and the recipes of their authors."""

from dataclasses import replace
from itertools import combinations

import jax
import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.optimize import brentq
from sklearn.linear_model import LogisticRegression

import wring_jax as wj
from benchmarks.baseline import normalised
from wring_jax.kernels.flags import Flag
from wring_jax.methods import Evidence, Reference, get
from wring_jax.methods.survey import Shapes, survey

DIM = 16
RNG = np.random.default_rng(0)
GROUP = RNG.integers(2, size=400)
CLASS = np.where(RNG.random(400) < 0.5, GROUP, RNG.integers(3, size=400))
IMAGES = np.float32(normalised(1 + RNG.normal(size=(400, DIM)) + np.eye(DIM)[GROUP] + 2 * np.eye(DIM)[2 + CLASS]))
QUERIES = np.float32(normalised(RNG.normal(size=(3, DIM))))
PROMPTS, CLASS_PROMPTS, REWRITES = (
    np.float32(normalised(RNG.normal(size=shape))) for shape in ((4, 2, DIM), (2, 3, DIM), (3, 2, DIM))
)


def evidence(classes=CLASS, **changes):
    members = np.float32(np.hstack([np.eye(2)[GROUP], np.eye(classes.max() + 1)[classes]]))
    facts = Evidence(
        sizes=(2,),
        key=jax.random.key(0),
        means=means(IMAGES, GROUP),
        reference=Reference(IMAGES, np.ones(400, np.float32), members),
        prompts=PROMPTS,
        rewrites=REWRITES,
        classes=QUERIES[: classes.max() + 1],
    )
    return replace(facts, **changes)


def means(rows, codes):
    return np.stack([rows[codes == code].mean(axis=0) for code in np.unique(codes)])


def projector(rows):
    return np.linalg.pinv(rows) @ rows


def run(spec, facts):
    """The state, the edited queries and the edited images."""

    def edits(method, facts, state):
        state = state or method.fit(facts)
        return state, method.edit(state, QUERIES, facts), method.edit_images(state, IMAGES)

    method = get(spec)
    on_host = survey(method, Shapes(facts.sizes, DIM, classes=2)).on_host
    return jax.device_get(jax.jit(edits)(method, facts, method.fit(facts) if on_host else None))


def test_spd_gives_every_image_the_unsure_mean_along_the_classifiers_normal():
    state, _, edited = run("spd:rounds=1:trees=10:confidence=1.1", evidence())
    normal = normalised(LogisticRegression(tol=1e-8).fit(IMAGES, GROUP).coef_)
    np.testing.assert_allclose(edited, IMAGES - (IMAGES - state["neutral"]) @ projector(normal), atol=1e-2)
    # Every held-out row counts as unsure here, so their mean is near the mean of all.
    np.testing.assert_allclose(state["neutral"], IMAGES.mean(axis=0), atol=0.06)
    offsets = QUERIES @ edited.T - get("spd").as_query(state, QUERIES) @ IMAGES.T
    assert np.ptp(offsets, axis=1).max() < 1e-5


@pytest.mark.parametrize("helpful", [None, CLASS_PROMPTS])
def test_roboshot_removes_harmful_directions_and_adds_helpful_ones_in_turn(helpful):
    expected = IMAGES
    for sign, prompts in ((-1, PROMPTS), (1, helpful))[: 1 + (helpful is not None)]:
        for axis in np.linalg.qr(np.diff(prompts, axis=1).reshape(-1, DIM).T).Q.T:
            expected = normalised(expected + sign * np.outer(expected @ axis, axis))
    np.testing.assert_allclose(run("roboshot", evidence(class_prompts=helpful))[2], expected, atol=1e-5)


def test_prism_mini_projects_the_images_off_every_word():
    words = np.concatenate([PROMPTS[0], PROMPTS[1], PROMPTS[0, :1]])
    state, _, edited = run("prism-mini", evidence(words=words))
    np.testing.assert_allclose(edited, IMAGES - IMAGES @ projector(words[:4]), atol=1e-5)
    np.testing.assert_allclose(get("prism-mini").as_query(state, QUERIES) @ IMAGES.T, QUERIES @ edited.T, atol=1e-5)


def test_trade_off_leaves_as_much_of_the_bias_as_it_loses_of_the_utility():
    inside = projector(np.diff(normalised(PROMPTS.mean(axis=0)), axis=0))
    _, queries, images = run("trade-off", evidence())
    for original, found in zip([*QUERIES, *IMAGES[:20]], [*queries, *images[:20]], strict=True):
        parts = np.stack([original @ inside, original - original @ inside]).astype(float)
        a, b = np.linalg.norm(parts / np.linalg.norm(parts), axis=1)
        alpha = brentq(lambda x, a=a, b=b: x / a - (1 - x * a - b * np.sqrt(1 - x**2)) / (1 - b), 0, a)
        np.testing.assert_allclose(found, [alpha, np.sqrt(1 - alpha**2)] @ normalised(parts), atol=1e-5)


def test_trade_off_leaves_alone_a_vector_wholly_inside_or_outside():
    axes, method = np.eye(DIM, dtype=np.float32), get("trade-off:images=false")
    np.testing.assert_allclose(jax.jit(method.edit)({"basis": axes[:1]}, 2 * axes[:2], None), 2 * axes[:2], atol=1e-6)
    assert not method.edits_images


def test_splince_is_the_oblique_projection_that_erases_the_groups_and_spares_the_classes():
    _, (_, flags), edited = run("splince:shrinkage=0", evidence())
    groups, classes = (np.diff(means(IMAGES, codes), axis=0) for codes in (GROUP, CLASS))
    np.testing.assert_allclose(np.diff(means(edited, GROUP), axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(np.diff(means(edited, CLASS), axis=0), classes, atol=1e-5)
    # The paper's Theorem 1: in whitened space, the range is the classes' span and all that is orthogonal to both.
    root = np.linalg.cholesky(np.cov(IMAGES.T))
    kernel, spared = np.linalg.solve(root, groups.T), np.linalg.solve(root, classes.T)
    basis = np.hstack([kernel, spared, null_space(np.hstack([kernel, spared]).T)])
    matrix = root @ (basis * (np.arange(DIM) > 0)) @ np.linalg.inv(root @ basis)
    np.testing.assert_allclose(edited, (IMAGES - IMAGES.mean(axis=0)) @ matrix.T + IMAGES.mean(axis=0), atol=1e-4)
    assert not flags.any()


def test_splince_says_when_the_classes_give_the_groups_away():
    classes = np.where(GROUP == 0, 0, 1 + CLASS % 2)
    assert np.all(run("splince", evidence(classes))[1].flags == Flag.SPANS_MEET)


@pytest.mark.parametrize("spec", ["orth-cali", "orth-cali:authors", "orth-cali:pairs=classes"])
def test_orth_cali_is_the_dense_formula(spec):
    three = np.float32(normalised(np.random.default_rng(1).normal(size=(7, 3, DIM))))
    prompts, rewrites = three[:4], three[4:]
    found = run(spec, evidence(sizes=(3,), prompts=prompts, rewrites=rewrites))[1].vectors
    for query, own, vector in zip(QUERIES, rewrites, found, strict=True):
        pairs = {"generic": prompts, "query": own[None], "classes": rewrites}[get(spec).pairs].astype(float)
        gaps = np.concatenate([pairs[:, i] - pairs[:, j] for i, j in combinations(range(3), 2)])
        damped = np.linalg.solve(np.eye(DIM) + 1000 * gaps.T @ gaps / len(gaps), query)
        np.testing.assert_allclose(vector, normalised(damped - damped @ projector(prompts.mean(axis=0))), atol=1e-4)


def test_sfid_as_its_authors_run_it_imputes_the_queries_too():
    prompts = np.repeat(PROMPTS[:, :1], 2, axis=1)
    prompts[:, :, 7] = [0.5, -0.3]
    _, (queries, _), images = run("sfid:authors:coordinates=1:trees=20", evidence(prompts=prompts))
    np.testing.assert_allclose(queries, np.where(np.arange(DIM) == 7, 0.1, QUERIES), atol=1e-6)
    np.testing.assert_array_equal(images, run("sfid:coordinates=1:trees=20", evidence())[2])


def test_a_recipe_is_a_setting():
    assert [get("bend-vlm:authors").neighbour_count(groups) for groups in (2, 7)] == [100, 10]
    assert get("bend-vlm").neighbour_count(7) == 100
    assert get("FairerCLIP:Authors").guess_groups
    with pytest.raises(wj.InputError, match="no separate recipe"):
        get("leace:authors")
    with pytest.raises(wj.InputError, match="generic, query or classes"):
        get("orth-cali:pairs=own")
