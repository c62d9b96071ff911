"""The 81 reference cases, from WEFE, SciPy, scikit-learn and float64 NumPy, each at its own tolerance."""

import json
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest

from wring_jax import words
from wring_jax.kernels.oscar import oscar

CASES = 81
load = cache(words.load)


@cache
def cases(shared):
    return json.loads((shared / "data/words/golden.json").read_text())["cases"]


def concept(spec):
    if spec["method"] == "pca":
        return words.Concept(spec["words"], subspace="pca")
    if "C" in spec:
        loss = spec.get("classifier", spec["method"])
        return words.Concept(spec["first"], spec["second"], "classifier", classifier=loss, c=spec["C"])
    return words.Concept(spec["first"], spec["second"], spec["method"])


def fitted(vectors, spec):
    options = {"keep": spec.get("keep"), "equalize": spec.get("equalize", ()), "rounds": spec.get("max_rounds", 35)}
    other = concept(spec["v2"]) if "v2" in spec else None
    seeds = concept(spec.get("direction") or spec.get("v1") or spec)
    return words.fit(vectors, spec["method"], seeds, other=other, normalize=spec["normalize"], **options)


def diagnostics(edit):
    if edit.method == "inlp":
        # The reference lists the gap after the last round only where that gap ended the rounds.
        gaps = edit.gaps if edit.gaps[-1] <= 1e-3 else edit.gaps[:-1]
        return {"rounds": len(edit.directions), "relative_gap_before_each_round": gaps}
    return {"abs_cos_v1_v2": abs(edit.directions[0] @ edit.directions[-1])}


def weat(vectors, inputs):
    found = [words.weat(vectors, *(inputs[name] for name in "XYAB"), ddof=ddof, permutations=0) for ddof in (0, 1)]
    return {
        "effect_size_ddof0": found[0].effect_size,
        "effect_size_ddof1": found[1].effect_size,
        "sum_statistic": found[0].sum_statistic,
        "mean_difference": found[0].mean_difference,
    }


def weat_exact_p(vectors, inputs):
    found = words.weat(vectors, *(inputs[name] for name in "XYAB"))
    assert found.exact
    return {"p": found.p_value, "count": round(found.p_value * found.splits), "splits": found.splits}


def ect(vectors, inputs):
    # Rank correlations are fractions, which two programs may round differently in the last bit.
    return {"ect": pytest.approx(words.ect(vectors, inputs["X"], inputs["Y"], inputs["P"]), abs=1e-15, rel=0)}


def direction(vectors, inputs):
    return {"vector": words.subspace(vectors, concept(inputs["direction"]), normalize=inputs["normalize"]).basis[0]}


def debias(vectors, inputs):
    edit = fitted(vectors, inputs["debias"])
    after = edit(vectors)
    tests = {
        name: weat(after, test) | {"ect": words.ect(after, test["X"], test["Y"], test["A"] + test["B"])}
        for name, test in inputs["tests"].items()
    }
    return {"tests": tests, "probe_vectors": after} | diagnostics(edit)


def worked_example(vectors, inputs):
    edit = fitted(vectors, inputs["debias"])
    rows = vectors.rows(inputs["evaluation"])
    before, after = vectors.matrix[rows], edit(vectors).matrix[rows]
    before = before / np.linalg.norm(before, axis=1, keepdims=True)
    return diagnostics(edit) | {
        "score_before": before @ edit.directions[0],
        "score_after": after @ edit.directions[0],
        "cosine_to_original": np.sum(before * after, axis=1) / np.linalg.norm(after, axis=1),
    }


def residual_bias(vectors, inputs):
    after = inputs["debias"] and fitted(vectors, inputs["debias"])(vectors)
    found = words.residual_bias(vectors, after, exclude=inputs["exclude"])
    names = "cluster_accuracy", "neighbour_pearson", "rbf_svm_accuracy", "pool_size"
    return dict(zip(names, found, strict=True))


def oscar_toy(_, inputs):
    return {"points": oscar(jnp.array(inputs["points"]), jnp.array([inputs["v1"], inputs["v2"]]))}


def compare(found, expected, atol, where):
    if isinstance(expected, dict):
        for key, value in expected.items():
            compare(found[key], value, atol, f"{where} {key}")
    elif where.startswith("ect/"):
        assert found == expected, where
    else:
        np.testing.assert_allclose(found, expected, rtol=0, atol=atol, err_msg=where)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(CASES))
def test_reference_case(shared, number):
    assert len(cases(shared)) == CASES
    case = cases(shared)[number]
    vectors = case["embedding"] and load(shared / "data/words" / case["embedding"])
    compare(globals()[case["kind"]](vectors, case["inputs"]), case["expected"], case["atol"], case["id"])


def test_the_shipped_lists_give_the_tutorials_word2vec_figure(shared):
    vectors = load(shared / "data/words/weat_w2v.300d.txt")
    assert round(words.weat(vectors, *words.WEAT_TESTS["caliskan-6"]).effect_size, 2) == 1.89


def test_the_shipped_tests_and_examples_are_the_published_ones(shared):
    vectors = load(shared / "data/words/glove.6B.100d.50k.txt.gz")
    published = {case["id"]: case["inputs"] for case in cases(shared)}
    for name, test in words.WEAT_TESTS.items():
        label = name.replace("-", "") if "caliskan" in name else f"tutorial_{name.replace('-', '_')}"
        ours = [[word.lower() for word in one if word in vectors] for one in test]
        assert ours == [published[f"weat/glove/{label}"][key] for key in "XYAB"]
    for number, example in enumerate(words.EXAMPLES, 1):
        if example.method == "oscar":  # their seeds are our own: see test_frames.py
            continue
        expected = fitted(vectors, published[f"example/{number}"]["debias"])
        edit = words.fit(vectors, example.method, example.concept, other=example.other, equalize=example.equalize)
        assert (edit.method, edit.keep, edit.equalize) == (expected.method, expected.keep, expected.equalize)
        np.testing.assert_allclose(edit.directions, expected.directions, atol=1e-9)
