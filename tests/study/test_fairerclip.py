import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import pdist, squareform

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


@pytest.mark.parametrize("classes", [2, 3])
def test_it_overcomes_a_planted_spurious_feature(classes):
    images, labels, vectors = planted(classes=classes)
    options = {"task": "kind", "classes": vectors, "debias": "place", "watch": [], "bootstraps": 2}
    summary = wj.classify(images, labels=labels, methods="fairerclip:features=500", **options).summary
    worst = summary.set_index("method")["worst_group"]
    assert worst["baseline"] < 0.45
    assert worst["fairerclip:features=500"] > worst["baseline"] + 0.4


def test_without_labels_it_reads_none_and_still_helps():
    images, labels, _ = planted(rows=1000)
    images /= np.linalg.norm(images, axis=1, keepdims=True)
    truth, group = (np.unique(labels[name], return_inverse=True)[1] for name in ("kind", "place"))
    axes = np.eye(16, dtype=np.float32)
    prompts = (axes[:2] + 0.75 * axes[2:4]) / 1.25
    method = get("fairerclip:labels=false:features=500")

    @jax.jit
    def predict(members):
        reference = Reference(images[:400], np.ones(400, np.float32), members)
        facts = Evidence(
            sizes=(2,), key=jax.random.key(0), reference=reference, prompts=axes[None, 2:4], classes=prompts
        )
        state = method.fit(facts)
        return method.edit_images(state, images) @ method.edit(state, prompts, facts).vectors.T

    def worst(scores):
        right = np.argmax(scores, axis=1) == truth
        return min(right[400:][(2 * truth + group)[400:] == cell].mean() for cell in range(4))

    scores = np.asarray(predict(np.zeros((400, 4), np.float32)))
    np.testing.assert_array_equal(scores, predict(np.hstack([axes[group[:400], :2], axes[truth[:400], :2]])))
    assert worst(scores) > worst(images @ prompts.T)


def test_it_is_refused_for_retrieval_and_with_bad_settings():
    images, labels, vectors = planted(rows=100)
    with pytest.raises(wj.InputError, match="wring classify"):
        wj.run_audit(images, np.stack([*vectors.values()]), labels=labels, debias="place", methods="fairerclip")
    for setting in ("tau=1", "text_gamma=0", "features=0"):
        with pytest.raises(wj.InputError, match="must be"):
            get(f"fairerclip:{setting}")
