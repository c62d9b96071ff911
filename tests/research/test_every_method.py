"""The built-in methods and the theory as pure calls: under jit and vmap, against the host, and for accelerators."""

import zlib
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import wring_jax as wj

pytestmark = pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")

KEYS = jax.random.split(jax.random.key(0))
TEXTS, GROUPS = [f"a photo of thing {number}" for number in range(6)], {"tone": ["dark", "light"]}
BUILT_IN = [name for name in wj.methods.names() if type(wj.methods.get(name)).__module__.startswith("wring_jax.")]
FORESTS, CLASSIFIERS = {"sfid", "spd"}, {"splince", "fairerclip"}


def model(texts):
    return np.stack([np.random.default_rng(zlib.crc32(text.encode())).normal(size=32) for text in texts])


def searching(data, method):
    given, evidence = (data.images, model(TEXTS), data.codes[0]), wj.text_evidence(model, TEXTS, GROUPS, template=None)
    return jax.jit(jax.vmap(lambda key: wj.evaluate(method, *given, key, 2, 100, evidence=evidence)))


def classes_of(data):
    return np.float32(data.axes[3:6] + np.outer([1, 0, -1], data.axes[1]))


def classifying(data, method):
    given = data.images, classes_of(data), data.codes[1], data.codes[0]
    return jax.jit(jax.vmap(lambda key: wj.evaluate_classes(method, *given, key, 2)))


@pytest.fixture(scope="module")
def sides(data):
    """Those of the second key, so that a vmap which used only its first would be noticed."""
    is_reference = np.asarray(wj.replicate(None, data.images, data.queries, data.codes[0], KEYS[1], 2, 100).reference)
    return np.flatnonzero(is_reference), np.flatnonzero(~is_reference)


@pytest.mark.slow
@pytest.mark.parametrize("method", [*sorted({*BUILT_IN} - FORESTS), "wring:nearest"])
def test_a_vmap_of_each_method_is_exported_for_accelerators(data, method):
    program = (classifying if method in CLASSIFIERS else searching)(data, method)
    exported = jax.export.export(program, platforms=("cuda", "tpu"))(KEYS)
    assert exported.out_avals[0].shape[0] == len(KEYS)


# Between them these read every kind of embedded text, find the nearest rows, and edit the images.
@pytest.mark.slow
@pytest.mark.parametrize("method", ["wring:text", "prism-mini", "bend-vlm", "trade-off"])
def test_evaluate_with_text_evidence_agrees_with_run_audit(data, gallery, sides, method):
    options = {"debias": "tone", "watch": [], "top_k": 100, "replicates": [sides], "model": model}
    audited = wj.run_audit(gallery, TEXTS, methods={"it": method}, **options).results.query("method == 'it'")
    found = jax.device_get(searching(data, method)(KEYS))
    assert found.overlap.min() < 1
    for metric in ("dp", "ndkl", "overlap"):
        assert_allclose(getattr(found, metric)[1], audited[metric], atol=1e-5, equal_nan=False)


class SameFeatures(wj.methods.FairerCLIP):
    """`classify` draws its random features from a seed, and `evaluate_classes` from a key."""

    def fit(self, evidence):
        return super().fit(replace(evidence, key=jax.random.key(0)))


@pytest.mark.slow
def test_fairerclip_in_evaluate_classes_agrees_with_classify(data, gallery, sides):
    method, classes = SameFeatures(features=200), dict(zip(["cat", "dog", "fox"], classes_of(data), strict=True))
    options = {"task": "kind", "debias": "tone", "split": "none", "reference_set": gallery[sides[0]]}
    summary = wj.classify(gallery[sides[1]], classes=classes, methods=[method], **options).summary
    before, after = summary[["accuracy", "worst_group", "gap"]].to_numpy()
    assert_allclose(np.array(classifying(data, method)(KEYS))[:, 1], after, atol=1e-5)
    assert after[1] > before[1] + 0.2


def test_the_theory_runs_under_vmap_and_grad_and_is_exported_for_accelerators():
    def changes(omega):
        methods = {"mine": wj.project}
        case = wj.theory.five_d(omega, methods=methods)
        again = wj.theory.side_effects(case.query, case.c, *case.d, methods=methods)
        return case.change["mine"] + again.change["mine"]

    program, omega = jax.jit(jax.vmap(jax.value_and_grad(changes))), np.float32([-1, 0.5])
    change = omega / np.sqrt(1 + omega**2) - omega / np.sqrt(1 + 2 * omega**2)
    slope = (1 + omega**2) ** -1.5 - (1 + 2 * omega**2) ** -1.5
    assert_allclose(program(omega), [2 * change, 2 * slope], atol=1e-5)
    jax.export.export(program, platforms=("cuda", "tpu"))(omega)


def test_what_cannot_be_traced_is_named(data):
    given = data.images, data.queries, data.codes[0], KEYS[0], 2, 100
    with pytest.raises(wj.InputError, match=r"reference .* cannot be traced"):
        jax.jit(lambda reference: wj.evaluate("wring", *given, reference=reference))(0.2)
    for method in FORESTS:
        with pytest.raises(wj.InputError, match=f"{method.upper()} is fitted on the host"):
            wj.evaluate(method, *given)
