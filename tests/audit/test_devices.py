"""Large work takes other paths than small work and gives the same figures, and all of it is fit for an accelerator."""

import re
from functools import cache, partial
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from jax.extend.core import jaxprs_in_params

import wring_jax as wj
from benchmarks.baseline import gaps, normalised
from tests.audit.halves import draws
from tests.audit.test_metrics import cube
from wring_jax import programs
from wring_jax.audit import block
from wring_jax.ranking import select

RETRIEVAL = [name for name in wj.methods.names() if name not in ("fairerclip", "splince")]
pytestmark = pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")


def words(texts):
    """A text model for any gallery's width, in which each word has a fixed random vector."""
    return np.array([sum(np.random.default_rng(list(w.encode())).normal(size=32) for w in t.split()) for t in texts])


def assert_agree(first, second):
    """Where two scores tie within rounding, one row may change places, and a solver may then take another step."""
    np.testing.assert_array_equal(first["flags"] & 127, second["flags"] & 127)
    for name in ("dp", "overlap"):
        np.testing.assert_array_equal(first[name].isna(), second[name].isna())
        rows = (first[name] - second[name]).abs().dropna() * first["top_k"].max()
        assert (rows > 0.01).mean() < 0.02, name
        assert rows.max() < 3.01, name


@pytest.fixture
def as_if_large(monkeypatch):
    """After this is called, no work counts as small. Programs are traced anew for each platform that it is given."""

    def start(platform="cpu"):
        monkeypatch.setattr(select, "_SMALL_WORK", 0)
        monkeypatch.setattr(programs, "_jitted", cache(programs._jitted.__wrapped__))
        monkeypatch.setattr(jax, "default_backend", lambda: platform)

    return start


@pytest.mark.slow
def test_every_method_agrees_with_the_definition_on_an_awkward_gallery(data, as_if_large):
    """It has copies, rows of extreme lengths, unlabelled rows, and a size that no tile divides."""
    rows = np.r_[:601, 5:40]
    images, labels = data.images[rows], data.labels.iloc[rows].reset_index(drop=True)
    images[50:60] *= np.float32(1e-19)
    images[60:70] *= np.float32(1e19)
    labels.loc[100:150, "tone"] = None
    methods = [name + ":trees=5" * (name in ("sfid", "spd")) for name in RETRIEVAL] + ["oracle"]
    queries = pd.DataFrame({"query": [f"a photo of thing {n}" for n in range(6)], "embedding": list(data.queries)})
    options = {"labels": labels, "debias": "tone", "top_k": 40, "bootstraps": 3, "methods": methods, "model": words}
    options["replicates"] = draws(len(rows))[0][:3]
    small = wj.run_audit(images, queries, **options).results
    assert small["dp"].notna().groupby(small["method"], observed=True).any().all()
    usual = wj.run_audit(data.images[rows], queries, **options | {"methods": "wring"}).results
    np.testing.assert_allclose(small.query("method in ('baseline', 'wring')")["dp"], usual["dp"], atol=1e-6)
    as_if_large()
    assert_agree(wj.run_audit(images, queries, **options).results, small)


@pytest.mark.slow
def test_an_accelerators_widths_and_sort_give_the_same_figures(resampled_audit, as_if_large):
    options = {"methods": "wring,wring:nearest,oracle", "top_k": [10, 100]}
    small = resampled_audit(**options).results
    as_if_large("gpu")
    large = resampled_audit(**options).results
    assert_agree(large, small)
    assert np.mean(np.abs(large["ndkl"] - small["ndkl"]) > 1e-5) < 0.02


@pytest.mark.slow
def test_every_program_of_a_block_lowers_for_an_accelerator_in_32_bits_and_full_precision(
    audit, as_if_large, monkeypatch
):
    traced = {}

    def run(function, /, *arguments, **static):
        program = jax.jit(partial(function, **static)).trace(*arguments)
        traced[str(program.in_avals), static.get("function")] = program
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), program.out_info)

    as_if_large()
    monkeypatch.setattr(block, "run_from_host", run)
    methods = ["wring", "wring:nearest", "quantile", "tuned", "rerank", lambda q, d: q - (q @ d.T) @ d]
    audit(
        methods=methods,
        frontier=True,
        target="tone=uniform",
        keep="kind",
        scan=np.eye(32)[:3],
        replicates=draws()[0][:2],
    )
    for platform in ("cuda", "tpu"):
        text = "".join(program.lower(lowering_platforms=(platform,)).as_text() for program in traced.values())
        types = set(re.findall(r"tensor<(?:\d+x)*(\w+)>", re.sub(r"\w+ = dense<[^>]*> : tensor<[^>]*>", "", text)))
        assert "f32" in types and not types & {"f64", "i64", "ui64"}
        assert "callback" not in text
        products = [line for line in text.splitlines() if "dot_general" in line]
        assert len(products) > 20 and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def longest_chain(program):
    """The trips that loops take one after another on an accelerator, if a loop of unknown length takes 32."""
    total = 0
    for step in program.eqns:
        inner = [longest_chain(each) for each in jaxprs_in_params(step.params)]
        if step.primitive.name in ("scan", "while"):
            total += step.params.get("length", 32) * (1 + sum(inner))
        else:
            total += inner[-1] if step.params.get("branches_platforms") else max(inner, default=0)
    return total


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "most"), [("wring", 5000), ("wring:nearest", 40_000), ("tuned", 40_000), ("rerank", 40_000)]
)
def test_an_accelerator_takes_few_steps_one_after_another(method, most):
    def gap(key, rows, queries, groups):
        return wj.evaluate(method, rows, queries, groups, key, 7, 1000).dp

    shapes = map(jax.ShapeDtypeStruct, [(86_744, 768), (111, 768), (86_744,)], ["f4", "f4", "i4"])
    program = jax.make_jaxpr(jax.vmap(gap, (0, None, None, None)))(jax.random.split(jax.random.key(0), 100), *shapes)
    assert 100 < longest_chain(program) < most


def test_a_mapped_gallery_is_read_where_it_lies(audit, data, tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", data.images)
    store, read = wj.load_store(tmp_path / "rows.npy", data.labels), set()
    select_rows = block.Block.select
    monkeypatch.setattr(
        block.Block,
        "select",
        lambda self, *given: read.add(self.sources.gallery.rows.unsafe_buffer_pointer()) or select_rows(self, *given),
    )
    audit(gallery=store, labels=None)
    assert read == {store.embeddings.ctypes.data}


def test_a_gallery_that_the_device_cannot_hold_is_refused(audit, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(memory_stats=lambda: {"bytes_limit": 200_000})])
    with pytest.raises(wj.InputError, match="JAX_PLATFORMS=cpu"):
        audit()


def test_a_subclass_that_leaves_its_span_is_still_ranked_exactly(audit, data, as_if_large):
    class Strays(wj.methods.registry.kind_named("wring", "")):
        def edit(self, state, queries, evidence):
            return super().edit(state, queries, evidence).vectors + np.float32(0.1 * data.axes[None, 20])

    def strays(queries, directions):
        return wj.wring(queries, directions) + np.float32(0.1 * data.axes[None, 20])

    as_if_large()
    result = audit(methods=[Strays(), strays], replicates=draws()[0])
    (reference, target), rows = (
        np.array([np.isin(np.arange(1500), side) for side in draws()[0][0]]),
        normalised(data.images),
    )
    means = np.stack([rows[reference & (data.codes[0] == group)].mean(axis=0) for group in (0, 1)])
    scores = np.where(target, strays(normalised(data.queries), means) @ rows.T, -np.inf)
    expected = gaps(np.argsort(-scores)[:, :100], data.codes[0], np.flatnonzero(target))
    np.testing.assert_allclose(cube(result)[1:, 0, 0], [expected] * 2, atol=1e-6)


def test_shared_covariances_change_no_figure(audit, monkeypatch):
    alone = audit(methods="leace").results
    monkeypatch.setattr("wring_jax.audit.evidence.shares_moments", lambda gallery: shared.append(1) or True)
    monkeypatch.setattr(programs, "_jitted", cache(programs._jitted.__wrapped__))
    shared = []
    assert_agree(audit(methods="leace").results, alone)
    assert shared
