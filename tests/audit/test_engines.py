"""The native and portable paths agree, and the portable one is fit for an accelerator."""

import re
from functools import cache, partial

import jax
import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from benchmarks.baseline import gaps, normalised
from tests.audit.test_metrics import cube
from wring_jax import programs
from wring_jax.audit import sweep
from wring_jax.audit.inputs import prepare
from wring_jax.audit.splits import Splitter
from wring_jax.methods.needs import needs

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


@pytest.mark.slow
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
    options["interval"] = "conservative"
    pruned, dense = (wj.run_audit(images, queries, engine=engine, **options).results for engine in ("pruned", "dense"))
    assert_agree(pruned, dense)
    assert pruned["dp"].notna().groupby(pruned["method"], observed=True).any().all()
    usual = wj.run_audit(data.images[rows], queries, **options | {"methods": "wring"}).results
    np.testing.assert_allclose(pruned.query("method in ('baseline', 'wring')")["dp"], usual["dp"], atol=1e-6)


@pytest.mark.slow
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
    """The one compiled call of an audit, stopped before it is compiled."""

    def trace(inputs, problem, splits, width):
        raise StopIteration(jax.jit(partial(sweep.measure_block, width=width)).trace(problem, splits, {}))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration) as stop:
        patch.setattr(sweep, "_run_block", trace)
        methods = ["wring", "wring:nearest", "quantile", "tuned", "rerank", lambda q, d: q - (q @ d.T) @ d]
        audit(methods=methods, frontier=True, target="tone=uniform", keep="kind", scan=np.eye(32)[:3])
    return stop.value.value


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_block_lowers_for_an_accelerator_in_32_bits_and_full_precision(traced_block, platform):
    text = traced_block.lower(lowering_platforms=(platform,)).as_text()
    types = set(re.findall(r"tensor<(?:\d+x)*(\w+)>", re.sub(r"\w+ = dense<[^>]*> : tensor<[^>]*>", "", text)))
    assert "f32" in types and not types & {"f64", "i64", "ui64"}
    assert "callback" not in text and "wring_" not in text
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) > 20 and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_a_dense_audit_uploads_the_gallery_once_and_is_one_call_for_a_block(audit, data, monkeypatch):
    blocks, run_compiled = [], prepare.run_compiled

    def without_transfers(function, *arguments, **options):
        if function is not sweep._measure_from_kept_trace:
            return run_compiled(function, *arguments, **options)
        blocks.append(arguments[0].gallery.unsafe_buffer_pointer())
        with jax.transfer_guard("disallow"):
            return run_compiled(function, *arguments, **options)

    expected = audit().results
    monkeypatch.setattr(prepare, "run_compiled", without_transfers)
    monkeypatch.setattr(sweep, "_LONGEST_BLOCK", 4)
    assert_agree(expected, audit(engine="dense").results)
    assert len(blocks) == 2 and blocks[0] == blocks[1]


def test_a_subclass_that_leaves_its_span_is_still_ranked_exactly(audit, data):
    class Strays(wj.methods.registry.kind_named("wring", "")):
        def edit(self, state, queries, evidence):
            return super().edit(state, queries, evidence).vectors + np.float32(0.1 * data.axes[None, 20])

    def strays(queries, directions):
        return wj.wring(queries, directions) + np.float32(0.1 * data.axes[None, 20])

    result = audit(methods=[Strays(), strays], bootstraps=1)
    split, rows = Splitter(rows=1500, count=1).one(0), normalised(data.images)
    means = np.stack([rows[(split.reference > 0) & (data.codes[0] == group)].mean(axis=0) for group in (0, 1)])
    scores = np.where(split.target, strays(normalised(data.queries), means) @ rows.T, -np.inf)
    expected = gaps(np.argsort(-scores)[:, :100], data.codes[0], np.flatnonzero(split.target))
    np.testing.assert_allclose(cube(result)[1:, 0, 0], [expected] * 2, atol=1e-6)


def test_shared_covariances_change_no_figure(audit, monkeypatch):
    alone = audit(methods="leace").results
    monkeypatch.setattr("wring_jax.audit.evidence.shares_moments", lambda gallery: shared.append(1) or True)
    monkeypatch.setattr(programs, "_jitted", cache(programs._jitted.__wrapped__))
    shared = []
    assert_agree(audit(methods="leace").results, alone)
    assert shared


def test_halves_are_the_same_from_the_audits_own_program_and_from_theirs(audit, data, monkeypatch):
    queries = pd.DataFrame({"query": list("abcdef"), "embedding": list(data.queries), "relevant": "kind=cat"})
    options = {"queries": queries, "methods": "wring,oracle", "top_k": 25, "scan": data.axes[:3], "interval": "halves"}
    traces, measure_block = [], sweep.measure_block
    monkeypatch.setattr(sweep, "measure_block", lambda *arguments: traces.append(1) or measure_block(*arguments))
    shared = audit(**options)
    assert len(traces) == 1
    monkeypatch.setattr(sweep, "_WORTH_A_PROGRAM", 0)
    own = audit(**options)
    assert len(traces) == 2
    for name in ("summary", "scan"):
        pd.testing.assert_frame_equal(getattr(shared, name), getattr(own, name), atol=1e-5)
