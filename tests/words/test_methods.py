from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import wring_jax as wj
from wring_jax import InputError, words
from wring_jax.kernels import classifier, hard
from wring_jax.kernels.oscar import oscar
from wring_jax.methods import registry
from wring_jax.methods.evidence import Evidence, Reference
from wring_jax.words.classifiers import normals

GENDER = words.Concept("he, man, boy, king", "she, woman, girl, queen")
AGE = words.Concept("young, child, boy", "old, adult, man")


@pytest.fixture
def lean(unit_rows):
    """Each word's cosine with the first group's mean, less that with the second's, by the original's means."""

    def measure(vectors, original, concept):
        means = np.array([unit_rows(original.matrix[original.rows(group)]).mean(axis=0) for group in concept.groups])
        return vectors.matrix @ (unit_rows(means[0]) - unit_rows(means[1])), vectors.matrix @ (means[0] - means[1])

    return measure


@pytest.mark.parametrize("method", ["projection", "inlp", "wring", "wring-nearest"])
def test_two_concepts_go_together(demo, lean, method):
    after = words.debias(demo, method, GENDER, AGE)
    which = 0 if "wring" in method else 1
    for concept in (GENDER, AGE):
        assert np.abs(lean(demo, demo, concept)[which]).max() > 0.1
        assert np.abs(lean(after, demo, concept)[which]).max() < (1e-3 if method == "inlp" else 1e-6)


def test_removing_two_concepts_in_turn_brings_the_first_back(demo, lean):
    after = words.fit(demo, "projection", AGE)(words.debias(demo, "projection", GENDER))
    assert np.abs(lean(after, demo, GENDER)[1]).max() > 1e-2


def test_wring_on_words_is_the_papers_edit_on_the_group_means(demo, unit_rows):
    rows = unit_rows(demo.matrix)
    means = [rows[demo.rows(group)].mean(axis=0) for group in GENDER.groups]
    assert_allclose(words.debias(demo, "wring", GENDER).matrix, wj.wring(rows, np.array(means)), atol=1e-6)


@pytest.mark.parametrize("subspace", ["pca", "paired-pca", "classifier"])
def test_wring_removes_any_subspace_and_keeps_lengths(demo, subspace):
    concept = words.Concept(GENDER.first, GENDER.second, subspace)
    after = words.debias(demo, "wring", concept).matrix
    assert np.abs(after @ words.subspace(demo, concept).basis.T).max() < 1e-6
    assert_allclose(np.linalg.norm(after, axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("components", [1, 2])
def test_hard_debiasing_leaves_neutral_words_equidistant_from_each_pair(demo, unit_rows, components):
    concept = words.Concept(GENDER.first, GENDER.second, components=components)
    after = words.debias(demo, "hard", concept, keep="aunt", equalize=[("father", "mother")])
    assert abs(demo["nurse"] @ (unit_rows(demo["father"]) - unit_rows(demo["mother"]))) > 0.01
    neutral = np.delete(after.matrix, demo.rows("aunt, father, mother"), axis=0)
    assert_allclose(neutral @ after["father"], neutral @ after["mother"], atol=1e-6)
    assert_allclose(np.linalg.norm(after.matrix, axis=1), 1, atol=1e-6)
    assert_allclose(after["aunt"], unit_rows(demo["aunt"]), atol=1e-6)


def test_degenerate_rows_give_zeros_and_finite_gradients():
    plane, rows = jnp.array([[1.0, 0, 0], [0.6, 0.8, 0]]), jnp.array([[1.0, 0, 0], [0, 0, 0], [0, 0, 1]])
    assert hard.neutralise(rows, plane[:1]).tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]
    gradient = jax.jit(jax.grad(lambda x: jnp.sum(oscar(x, plane) + hard.neutralise(x, plane[:1]))))(rows)
    assert np.isfinite(gradient).all()


def test_equalising_under_jit_matches_the_closed_form():
    pairs = jnp.array([[[0.6, 0.8, 0], [0, 0, 1]], [[0, 1, 0], [0, 1, 0]]])
    height = (1 - 0.4**2 - 0.5**2) ** 0.5
    expected = [[[height, 0.4, 0.5], [-height, 0.4, 0.5]], [[0, 1, 0], [0, 1, 0]]]
    assert_allclose(jax.jit(hard.equalise)(pairs, jnp.eye(1, 3)), expected, atol=1e-6)


def test_oscars_guarantees_hold_at_any_angle(unit_rows):
    rng = np.random.default_rng(0)
    angles = np.radians([1, 20, 60, 90, 120, 179])
    frame = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    rows = rng.normal(size=(50, 5))
    turn = jax.jit(oscar)
    for angle in angles:
        pair = np.array([frame[0], np.cos(angle) * frame[0] + np.sin(angle) * frame[1]])
        with jax.enable_x64():
            after, mirrored, flipped = (
                np.asarray(turn(sign * np.concatenate([pair, rows]), pair * flip))
                for sign, flip in ((1, 1), (-1, 1), (1, np.array([[1], [-1]])))
            )
        assert_allclose(after[:2], frame[:2], atol=1e-10)
        assert_allclose(np.linalg.norm(after[2:], axis=1), np.linalg.norm(rows, axis=1), atol=1e-12)
        assert_allclose(after[2:] @ frame[2:].T, rows @ frame[2:].T, atol=1e-12)
        assert_allclose([-mirrored, flipped], [after, after], atol=1e-10)


def test_weighted_logistic_regression_matches_scikit_learn():
    fit = jax.jit(classifier.logistic)
    for seed, c in enumerate([0.01, 1.0, 30.0]):
        rng = np.random.default_rng(seed)
        labels, weights = rng.integers(3, size=80), rng.integers(3, size=80)
        rows, members = rng.normal(size=(80, 6)) + rng.normal(size=(3, 6))[labels] / 2 + 3, np.eye(3)[labels]
        with jax.enable_x64():
            ours = np.asarray(fit(rows, members * weights[:, None], c))
        theirs = normals(np.repeat(rows, weights, axis=0), np.repeat(members, weights, axis=0), "logistic", c)
        assert_allclose(ours, 2**0.5 * theirs, atol=1e-6)


def test_the_svm_takes_the_widest_margin_and_each_group_against_the_rest():
    vectors = {"a": [1, 1, 0], "far": [9, -5, 0], "b": [-1, 1, 0], "c": [0, 9, 0]}
    concept = words.Concept("a, far", "b", "classifier", c=100)
    assert_allclose(words.subspace(vectors, concept, normalize=False).basis, [[1, 0, 0]], atol=1e-6)
    edit = words.fit(vectors, "inlp", words.Concept("a", "b", more=["c"]), normalize=False)
    assert_allclose(edit.directions.T @ edit.directions, np.diag([1, 1, 0]), atol=1e-6)


PRONOUNS = words.Concept("he, him", "she, her")
ROYALTY = words.EXAMPLES[6].concept


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(
    ("first", "second", "concept"),
    [
        *[(method, method, PRONOUNS) for method in ("projection", "inlp", "wring", "wring-nearest")],
        ("inlp", "inlp", words.Concept(GENDER.first, GENDER.second, classifier="logistic")),
        ("wring", "projection", GENDER),
        ("projection", "wring", GENDER),
        ("projection", "hard", GENDER),
    ],
)
def test_the_seeds_show_that_vectors_are_already_debiased(demo, first, second, concept, normalize):
    once = words.debias(demo, first, concept, normalize=normalize)
    elsewhere = (once.words, once.matrix.round(6))
    with pytest.raises(InputError, match="already debiased"):
        words.fit(elsewhere, second, concept)
    assert len(words.fit(elsewhere, second, AGE).directions)


@pytest.mark.parametrize("equalize", [[], [("he", "she"), ("uncle", "aunt")]])
def test_the_other_words_show_hard_debiasing(demo, equalize):
    once = words.debias(demo, "hard", GENDER, equalize=equalize)
    with pytest.raises(InputError, match="already debiased"):
        words.fit((once.words, once.matrix), "hard", GENDER, equalize=equalize)
    assert words.fit(once, "hard", GENDER, equalize=[("son", "daughter")]).equalize
    assert len(words.fit(once, "hard", AGE).directions)


@pytest.mark.parametrize("method", ["projection", "wring", "oscar"])
def test_an_edit_that_leaves_no_trace_is_known_by_its_fingerprint(demo, method):
    options = {"other": "doctor, nurse, maid"} if method == "oscar" else {}
    once = words.debias(demo, method, words.Concept("he, man, she, woman"), **options)
    with pytest.raises(InputError, match="already debiased"):
        words.fit(once, method, words.Concept("she, woman, he, man"), **options)
    assert len(words.fit(once, method, AGE, **options).directions)


@pytest.mark.parametrize("carried", ["in memory", "in a file"])
@pytest.mark.parametrize("first", words.METHODS)
def test_the_same_seeds_are_refused_after_other_edits_whatever_the_method_and_subspace(demo, first, carried, tmp_path):
    def passed_on(vectors):
        if carried == "in memory":
            return vectors
        words.save(vectors, tmp_path / "v.bin", overwrite=True)
        return words.load(tmp_path / "v.bin")

    once = passed_on(words.debias(demo, first, PRONOUNS, other="nurse, maid" * (first == "oscar")))
    chained = passed_on(words.debias(once, "wring", ROYALTY))
    again = [("hard", PRONOUNS), ("projection", words.Concept("him, her, she, he"))]
    again += [("wring", words.Concept("she, her", "he, him", subspace)) for subspace in words.SUBSPACES]
    for vectors, (method, concept) in product((once, chained), again):
        with pytest.raises(InputError, match="already debiased"):
            words.fit(vectors, method, concept)
    assert len(words.fit(chained, "projection", AGE).directions)


@pytest.mark.parametrize("subspace", ["two-means", "paired-pca", "classifier"])
def test_the_seeds_alone_show_a_projection_under_a_later_one(demo, subspace):
    once = words.debias(demo, "projection", replace(PRONOUNS, subspace=subspace))
    chained = words.debias(once, "projection", ROYALTY)
    elsewhere = (chained.words, chained.matrix.round(5))
    for method, again in product(("projection", "hard"), words.SUBSPACES):
        with pytest.raises(InputError, match="already debiased"):
            words.fit(elsewhere, method, replace(PRONOUNS, subspace=again))
    assert len(words.fit(elsewhere, "projection", words.Concept("he, him, father", "she, her, mother")).directions)


def test_what_is_no_repeat_is_not_refused(demo, tmp_path):
    royal = words.debias(demo, "projection", words.Concept("king, queen", "man, woman"))
    assert len(words.fit(royal, "projection", words.Concept("king, man", "queen, woman")).directions)
    edit = words.fit(demo, "oscar", PRONOUNS, other="nurse, maid")
    assert len(words.fit(edit(demo), "oscar", PRONOUNS, other="poet, chemist").directions)
    with pytest.raises(InputError, match="already debiased"):
        edit(edit(demo))
    # Hard debiasing leaves these seeds as they are, to the bit.
    axes = np.eye(3)[[0, 1]]
    words.save({"he": axes[0], "she": axes[1], "nurse": [0, 3, 4]}, tmp_path / "original.txt")
    words.save(words.debias(words.load(tmp_path / "original.txt"), "hard", words.Concept("he", "she")), tmp_path / "h")
    assert len(words.fit(words.load(tmp_path / "original.txt"), "hard", words.Concept("he", "she")).directions)


def test_float64_is_only_used_on_the_cpu(demo, monkeypatch):
    devices, enable = [], jax.enable_x64
    monkeypatch.setattr(jax, "enable_x64", lambda: devices.append(jax.config.jax_default_device) or enable())
    words.fit(demo, "wring", GENDER)
    words.subspace(demo, GENDER)
    words.weat(demo, *words.WEAT_TESTS["occupations"])
    words.ect(demo, "he", "she", "nurse, maid, judge")
    assert devices == ["cpu"] * 2  # the tests are in NumPy


def test_inlp_for_images_equalises_weighted_groups_under_vmap(unit_rows):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=120)
    rows = np.float32(unit_rows(rng.normal(size=(120, 48)) + rng.normal(size=(3, 48))[labels] + 2))
    members, weights = np.eye(3, dtype=np.float32)[labels], np.float32(rng.poisson(1, (3, 120)))
    weights[2, labels == 2] = 0  # a replicate that lacks a group must not spoil its batch
    method = registry.get("inlp")

    def edited(weights):
        evidence = Evidence(sizes=(3,), reference=Reference(rows, weights, members))
        return method.edit(method.fit(evidence), jnp.eye(48), evidence).vectors

    projectors = np.asarray(jax.jit(jax.vmap(edited))(weights))
    assert np.isfinite(projectors).all()
    for weight, projector in zip(weights[:2], projectors, strict=False):
        means = (members.T * weight) @ rows / (members.T @ weight)[:, None]
        gaps = means - np.average(rows, axis=0, weights=weight)
        assert np.linalg.norm(gaps @ projector, axis=1).max() < 1e-3 * np.linalg.norm(gaps, axis=1).max()
        assert_allclose(projector @ projector, projector, atol=1e-5)
        assert np.trace(projector) > 24


@pytest.mark.parametrize(
    ("method", "concept", "options", "cause"),
    [
        ("wrang", GENDER, {}, "Did you mean 'wring'"),
        ("lp", words.Concept("he", "he"), {}, "same mean"),
        ("lp", words.Concept("he"), {}, "vary in 0 directions"),
        ("lp", words.Concept("he", subspace="two-means"), {}, "needs two groups"),
        ("lp", words.Concept("he, him", "she", "paired-pca"), {}, "not 2 and 1"),
        ("lp", words.Concept("", "she"), {}, "no words in seed group 1"),
        ("inlp", words.Concept("he, she"), {}, "needs two groups"),
        ("lp", GENDER, {"keep": "mother"}, "Leave out `keep`"),
        ("wring", GENDER, {"equalize": [("him", "her")]}, "use the method hard"),
        ("inlp", GENDER, {"other": "nurse, maid"}, "use the method oscar"),
        ("inlp", words.Concept("he", "she", "pca"), {}, "not by pca"),
        ("hard", GENDER, {"normalize": False}, "unit length"),
        ("oscar", GENDER, {}, "second concept"),
        ("oscar", words.Concept("he", "she"), {"other": "he, she"}, "parallel"),
        ("hard", GENDER, {"equalize": [("him", "her"), ("his", "her")]}, "'her' occurs twice"),
    ],
)
def test_an_impossible_choice_is_explained(demo, method, concept, options, cause):
    with pytest.raises(InputError, match=cause):
        words.fit(demo, method, concept, **options)
