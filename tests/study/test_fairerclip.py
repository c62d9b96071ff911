import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import pdist, squareform
from scipy.special import ndtr

import wring_jax as wj
from tests.study.small import planted
from wring_jax.kernels.dependence import narrow, top_solutions
from wring_jax.kernels.fourier import fourier_features, median_width
from wring_jax.methods import Evidence, Reference, get
from wring_jax.methods.fairerclip import _equal_classes


def dense_problem(features, targets, gamma):
    """B and C as the authors define them, on rows that are really repeated."""
    b = 0
    for target, coefficient in targets:
        covariance = features.T @ (target - target.mean(axis=0))
        b = b + coefficient * covariance @ covariance.T / np.linalg.norm(covariance @ covariance.T, 2)
    centred = features - features.mean(axis=0)
    return b, centred.T @ centred + len(features) * gamma * np.eye(features.shape[1])


@pytest.mark.parametrize(("rows", "width"), [(60, 150), (150, 60)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 2e-3)])
def test_the_solver_agrees_with_scipy(rows, width, dtype, tolerance):
    random = np.random.default_rng(rows)
    classes, groups, counts = (random.integers(top, size=rows) for top in (4, 3, 4))
    points = random.normal(size=(rows, 8)) + np.eye(8)[classes] + np.eye(8)[4 + groups]
    features = np.sqrt(2 / width) * np.cos(points @ random.normal(size=(8, width)) / 3 + random.uniform(0, 6.3, width))
    z = np.cos(random.normal(size=(4, 50)))
    targets = [(2 * np.eye(4)[classes] - 1, 1.0), (2 * np.eye(3)[groups] - 1, -0.7 / 0.3), (z[classes], 0.3 / 0.7)]
    repeated = np.repeat(np.arange(rows), counts)
    b, c = dense_problem(features[repeated], [(target[repeated], a) for target, a in targets], 3e-5)
    expected = scipy.linalg.eigh(b, c)[1][:, :-4:-1]

    @jax.jit
    def solve(features, counts, y, s, z):
        thin = [(y, 1.0), (s, -0.7 / 0.3), (y @ narrow(z), 0.3 / 0.7)]
        return top_solutions(features, counts, thin, 3e-5, 3)

    with jax.enable_x64(dtype is np.float64):
        arrays = features, counts, np.eye(4)[classes], np.eye(3)[groups], z
        found = np.asarray(solve(*(array.astype(dtype) for array in arrays)))
    found = found * np.sign(np.sum(found * expected, axis=0))
    assert np.abs(found - expected).max() < tolerance * np.abs(expected).max()


def test_features_approach_the_gaussian_kernel_of_the_median_width():
    points = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
    padded, weights = np.concatenate([points, 100 + points]), np.repeat(np.float32([1, 0]), 40)
    width = float(jax.jit(median_width)(jax.random.key(0), padded, weights))
    squares = pdist(points, "sqeuclidean")
    assert width**2 == pytest.approx(np.median(squares) / 2, rel=0.05)
    features = np.asarray(jax.jit(fourier_features, static_argnums=3)(jax.random.key(1), points, width, 20_000))
    np.testing.assert_allclose(features @ features.T, np.exp(-squareform(squares) / 2 / width**2), atol=0.04)


def test_classes_are_subsampled_to_the_smallest():
    random = np.random.default_rng(0)
    classes, counts = np.eye(3)[random.choice(3, 200, p=[0.7, 0.2, 0.1])], random.integers(4, size=200)
    kept = np.asarray(jax.jit(_equal_classes)(jax.random.key(0), classes, counts.astype(np.float32)))
    assert (kept @ classes).tolist() == [(counts @ classes).min()] * 3
    assert np.all((kept >= 0) & (kept <= counts))


AXES = np.eye(16, dtype=np.float32)


def known_task(classes=2, agree=0.0, noise=0.2):
    """Axis i is class i, and axis `classes` + i is group i. The share `agree` of rows take their class as their group.

    The classes' axes alone decide the class with an error under (classes − 1)·Φ(−1/(√2·noise)), or 4 in 10,000.
    """
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=3000)
    group = np.where(random.random(3000) < agree, truth, random.integers(classes, size=3000))
    images = AXES[truth] + AXES[classes + group] + 2 * AXES[-1] + noise * random.normal(size=(3000, 16))
    return np.float32(images / np.linalg.norm(images, axis=1, keepdims=True)), truth, group


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_it_finds_the_true_classes_where_the_prompts_lean_on_the_group(classes):
    images, truth, group = known_task(classes)
    vectors = {f"kind {code}": AXES[code] + 1.2 * AXES[classes + code] for code in range(classes)}
    labels = {"kind": [f"kind {code}" for code in truth], "place": [f"place {code}" for code in group]}
    options = {"task": "kind", "classes": vectors, "debias": "place", "watch": [], "bootstraps": 2}
    summary = wj.classify(images, labels=labels, methods="fairerclip:features=500", **options).summary
    worst = summary.set_index("method")["worst_group"]
    # Where class and group disagree, the prompts' margin is −0.2, and its noise is 0.2·√(2 + 2·1.2²).
    assert worst["baseline"] == pytest.approx(ndtr(-1 / np.sqrt(4.88)), abs=0.08)
    assert worst["fairerclip:features=500"] > 0.98


@jax.jit
def fitted(method, images, members):
    """The state from the first 600 rows, and all the rows' scores, for prompts that lean on the group."""
    prompts, reference = (AXES[:2] + 0.75 * AXES[2:4]) / 1.25, Reference(images[:600], jnp.ones(600), members[:600])
    facts = Evidence(sizes=(2,), key=jax.random.key(0), reference=reference, prompts=AXES[None, 2:4], classes=prompts)
    state = method.fit(facts)
    return state, method.edit_images(state, images) @ method.edit(state, prompts, facts).vectors.T


# Guessed classes lean on the group. The true ones are the answer in the limit of a smooth encoder that is
# uncorrelated with the group; a supple one learns the guesses' errors too.
@pytest.mark.slow
@pytest.mark.parametrize(("setting", "unread"), [("labels=false:tau=0.99:gamma=1", 4), ("authors", 2)])
def test_it_finds_them_too_without_reading_the_labels_that_it_guesses(setting, unread):
    images, truth, group = known_task()
    method, members = get(f"fairerclip:{setting}:features=500"), np.hstack([AXES[group, :2], AXES[truth, :2]])
    scores = np.asarray(fitted(method, images, members * (np.arange(4) >= unread))[1])
    np.testing.assert_array_equal(scores, fitted(method, images, members)[1])
    # The prompts alone get Φ(0.25 / (0.2·√3.125)), or 76%, where class and group disagree.
    right, cells = scores.argmax(axis=1) == truth, 2 * truth + group
    assert min(right[600:][cells[600:] == cell].mean() for cell in range(4)) > 0.98


@pytest.mark.parametrize("tau", [0.0, 0.7])
def test_its_output_is_the_best_mix_of_class_and_group(tau):
    # With both plain to see, the output is aY + bS, and FairerCLIP's problem has these two unknowns.
    images, truth, group = known_task(agree=0.6, noise=0.02)
    signs = 2.0 * np.stack([truth, group], axis=1) - 1
    correlation = np.corrcoef(signs[:600].T)
    reward = correlation @ np.diag([1 + 0.3 / 0.7, -tau / (1 - tau)]) @ correlation
    a, b = scipy.linalg.eigh(reward, correlation)[1][:, -1]

    members = np.hstack([AXES[group, :2], AXES[truth, :2]])
    state = fitted(get(f"fairerclip:authors:features=500:tau={tau}"), images, members)[0]
    features = fourier_features(jax.random.wrap_key_data(state["image_key"]), images, state["image_width"], 500)
    found = np.linalg.lstsq(np.column_stack([signs, np.ones(3000)]), features @ state["image_axes"][:, 0])[0]
    assert found[1] / found[0] == pytest.approx(b / a, abs=0.04)


def test_it_is_refused_for_retrieval_and_with_bad_settings():
    images, labels, vectors = planted(rows=100)
    with pytest.raises(wj.InputError, match="wring classify"):
        wj.run_audit(images, np.stack([*vectors.values()]), labels=labels, debias="place", methods="fairerclip")
    for setting in ("tau=1", "text_gamma=0", "features=0"):
        with pytest.raises(wj.InputError, match="must be"):
            get(f"fairerclip:{setting}")
