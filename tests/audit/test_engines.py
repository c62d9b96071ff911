"""The two engines agree, and the dense one is fit for an accelerator."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import ledoit_wolf_shrinkage

import wring_jax as wj
from wring_jax.audit import sweep
from wring_jax.audit.evidence import needs
from wring_jax.methods.base import Reference
from wring_jax.methods.groups import reference_moments
from wring_jax.ranking import budget
from wring_jax.ranking.gallery import Gallery
from wring_jax.ranking.pruned.engine import PrunedEngine

RETRIEVAL = [name for name in wj.methods.names() if "classes" not in needs(wj.methods.get(name))]
pytestmark = pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")


def words(texts):
    """A text model for any gallery's width, in which each word has a fixed random vector."""
    return np.array([sum(np.random.default_rng(list(w.encode())).normal(size=32) for w in t.split()) for t in texts])


def assert_agree(pruned, dense):
    """Where two scores tie within rounding, one row may change places, and a solver may then take another step."""
    np.testing.assert_array_equal(pruned["flags"] & 127, dense["flags"] & 127)
    k = pruned["top_k"]
    for name in ("dp", "overlap"):
        rows = (pruned[name] - dense[name]).abs().fillna(0) * k
        assert (rows > 0.01).mean() < 0.02, name
        assert rows.max() < 3.01, name


def test_the_engines_agree_for_every_method_on_an_awkward_gallery(data):
    """It has copies, rows of extreme lengths, unlabelled rows, and a size that no tile divides."""
    rows = np.r_[:601, 5:40]
    images, labels = data.images[rows], data.labels.iloc[rows].reset_index(drop=True)
    images[50:60] *= np.float32(1e-19)
    images[60:70] *= np.float32(1e19)
    labels.loc[100:150, "tone"] = None
    methods = [name + ":trees=5" * (name in ("sfid", "spd")) for name in RETRIEVAL] + ["oracle"]
    queries = pd.DataFrame({"query": [f"a photo of thing {n}" for n in range(6)], "embedding": list(data.queries)})
    options = {"labels": labels, "debias": "tone", "top_k": 40, "bootstraps": 3, "methods": methods, "model": words}
    pruned, dense = (wj.run_audit(images, queries, engine=engine, **options).results for engine in ("pruned", "dense"))
    assert_agree(pruned, dense)
    assert pruned["dp"].notna().groupby(pruned["method"], observed=True).any().all()
    usual = wj.run_audit(data.images[rows], queries, **options | {"methods": "wring"}).results
    np.testing.assert_allclose(pruned.query("method in ('baseline', 'wring')")["dp"], usual["dp"], atol=1e-6)


@pytest.fixture(scope="module")
def long_gallery():
    """Rows in a narrow cone, as real ones are, and enough of them for replicates to share their sums."""
    rng = np.random.default_rng(0)
    tone = rng.integers(3, size=33_000)
    rows = 3 + rng.normal(size=(len(tone), 12)) * np.linspace(0.2, 1, 12) + 0.3 * rng.normal(size=(3, 12))[tone]
    return rows.astype(np.float32), pd.DataFrame({"tone": tone}), rng.normal(size=(40, 12))


def test_shared_sums_give_each_replicate_its_own_moments(long_gallery):
    rows = long_gallery[0]
    drawn = np.random.default_rng(1).random((len(rows), 7)) < [0.2, 0.2, 0.9, 0.002, 1, 0.2, 0.5]
    engine = PrunedEngine(Gallery(rows))
    means, covariances = engine.covariances(drawn.astype(np.uint8))
    unit = rows / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    for taken, *moments in zip(drawn.T, means, covariances, strict=True):
        side = Reference(None, taken.astype(np.float32), None)
        found = reference_moments(wj.methods.Evidence(sizes=(3,), reference=side, moments=moments))
        np.testing.assert_allclose(found.mean, unit[taken].mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(found.covariance, np.cov(unit[taken].T, bias=True), atol=2e-8)
        assert found.shrinkage**2 == pytest.approx(max(ledoit_wolf_shrinkage(unit[taken]), 1e-3), rel=1e-2)
    assert engine.covariances(2 * drawn.astype(np.uint8)) is None


def test_the_engines_agree_where_sums_are_shared(long_gallery):
    rows, labels, queries = long_gallery
    options = {"labels": labels, "debias": "tone", "top_k": 100, "bootstraps": 6, "methods": "leace,quantile"}
    assert_agree(*(wj.run_audit(rows, queries, engine=engine, **options).results for engine in ("pruned", "dense")))


def test_the_engines_agree_on_fairface(shared):
    folder = shared / "data/fairface"
    given = np.load(folder / "siglip-images.npy"), np.load(shared / "data/queries/people.npy")[:24]
    options = {
        "labels": pd.read_csv(folder / "fairface_label_val.csv")[["race", "gender"]],
        "debias": "race",
        "top_k": 400,
    }
    options |= {"bootstraps": 2, "methods": "wring,wring:nearest,leace", "split": "disjoint"}
    assert_agree(*(wj.run_audit(*given, engine=engine, **options).results for engine in ("pruned", "dense")))


@pytest.fixture(scope="module")
def traced_block(audit):
    """The one compiled call of a dense audit, stopped before it is compiled."""

    def trace(*given):
        raise StopIteration(jax.jit(sweep._whole_block).trace(*given))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration) as stop:
        patch.setattr(sweep, "compiled_block", trace)
        methods = ["wring", "wring:nearest", "quantile", "tuned", "rerank", lambda q, d: q - (q @ d.T) @ d]
        audit(engine="dense", methods=methods, strength=0.5, keep="kind", scan=np.eye(32)[:3])
    return stop.value.value


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_dense_block_lowers_for_an_accelerator_in_32_bits_and_full_precision(traced_block, platform):
    text = traced_block.lower(lowering_platforms=(platform,)).as_text()
    types = set(re.findall(r"tensor<(?:\d+x)*(\w+)>", re.sub(r"\w+ = dense<[^>]*> : tensor<[^>]*>", "", text)))
    assert "f32" in types and not types & {"f64", "i64", "ui64"}
    assert "callback" not in text
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) > 20 and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_a_dense_audit_uploads_the_gallery_once_and_is_one_call_for_a_block(audit, data, monkeypatch):
    uploads, blocks, scaled, compiled = [], [], budget._scaled, sweep.compiled_block

    def without_transfers(engine, *given):
        with jax.transfer_guard("disallow"):
            return blocks.append(engine.rows) or compiled(engine, *given)

    monkeypatch.setattr(budget, "_scaled", lambda *given: uploads.append(1) or scaled(*given))
    monkeypatch.setattr(sweep, "compiled_block", without_transfers)
    monkeypatch.setattr("wring_jax.audit.plan._WIDEST", 4)
    assert_agree(audit().results, audit(engine="dense").results)
    assert len(uploads) == 1 and len(blocks) == 2 and blocks[0] is blocks[1]


def test_a_subclass_that_leaves_its_span_is_still_ranked_exactly(audit, data):
    class Strays(wj.methods.registry.kind_named("wring", "")):
        def edit(self, state, queries, evidence):
            return super().edit(state, queries, evidence).vectors + np.float32(0.1 * data.axes[None, 20])

    assert_agree(*(audit(methods=[Strays()], engine=engine).results for engine in ("pruned", "dense")))
