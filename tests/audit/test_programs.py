"""Methods' identities, compiled programs, and JAX's modes."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wring_jax as wj
from benchmarks.baseline import normalised
from wring_jax.devices import in_threads
from wring_jax.methods import Method, registry
from wring_jax.programs import run_from_host

KEY = jax.random.key(0)


@pytest.fixture
def compiled():
    """It gains an entry for each program that is compiled, or read from the disk."""
    events = []

    def listen(event, seconds, **_):
        if "backend_compile" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def registered(monkeypatch):
    return lambda kind: monkeypatch.setitem(registry._REGISTRY, kind.__name__.lower(), kind)


def fit(data, method, **options):
    return wj.fit(data.images, labels=data.labels, debias="tone", method=method, **options)


@dataclass(frozen=True)
class Halve(Method):
    times: int = 1

    def edit(self, state, queries, evidence):
        for _ in range(self.times):
            queries = queries.at[:, :16].divide(2)
        return queries


def test_threads_share_one_trace_and_program(compiled):
    traces, barrier = [], threading.Barrier(4)

    def double(values):
        traces.append(None)
        time.sleep(0.1)
        return 2 * values

    def call(number):
        barrier.wait()
        return float(run_from_host(double, np.float32(number)))

    assert list(in_threads(call, range(4), 4)) == [0, 2, 4, 6]
    assert (len(traces), len(compiled)) == (1, 1)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_a_scalar_setting_is_its_value(data, tmp_path, registered, array):
    neighbours, shrinkages = array([2, 1_000_001]), array(np.float32([0.1, 0.25]))
    methods = [replace(wj.methods.get("wring:nearest"), neighbours=n) for n in neighbours]
    methods += [replace(wj.methods.get("leace"), shrinkage=s) for s in shrinkages]
    names = ["wring:nearest:neighbours=2", "wring:nearest:neighbours=1000001", "leace:shrinkage=0.1"]
    assert list(map(wj.methods.get, methods)) == list(map(wj.methods.get, [*names, "leace:shrinkage=0.25"]))

    registered(Halve)
    for method, plain in [(methods[0], names[0]), (methods[2], names[2]), (Halve(neighbours[0]), Halve(2))]:
        fit(data, method).save(tmp_path / "fix", overwrite=True, include_gallery=True)
        assert_array_equal(wj.load_debiaser(tmp_path / "fix").apply(data.queries), fit(data, plain).apply(data.queries))


@dataclass(frozen=True)
class Jitter(Method):
    key: jax.Array

    def edit(self, state, queries, evidence):
        return queries + jax.random.normal(self.key, queries.shape[1:])[None]


@pytest.mark.parametrize(
    "pair",
    [
        [replace(wj.methods.get("wring:nearest"), neighbours=n) for n in np.array([2, 50])],
        map(Jitter, jax.random.split(KEY)),
    ],
)
def test_another_setting_is_never_answered_from_a_checkpoint(audit, tmp_path, pair):
    first, second = pair
    before, after = (audit(methods={"it": method}, checkpoints=tmp_path).results["dp"] for method in (first, second))
    assert after.tolist() == audit(methods={"it": second}).results["dp"].tolist() != before.tolist()


def test_a_users_method_is_compiled_once_and_changed_weights_take_effect(data, compiled):
    weights = {"matrix": np.eye(32, dtype=np.float32), "scale": 1.0}

    def method(queries, directions):
        return jax.lax.map(lambda query: query @ weights["matrix"], queries).at[:, 0].multiply(weights["scale"])

    debiaser, arguments = fit(data, method), (data.images, data.queries, data.codes[0], KEY, 2, 100)

    def check():
        expected = data.queries @ weights["matrix"] * np.append(weights["scale"], np.ones(31))
        assert_allclose(debiaser.apply(data.queries), expected, atol=1e-5)
        assert_allclose(wj.replicate(method, *arguments).edited, normalised(expected), atol=1e-5)

    check()
    compiled.clear()
    check()
    assert not compiled
    for change in [{"matrix": weights["matrix"][::-1].copy()}, {"scale": 3.0}]:
        weights |= change
        check()
    assert compiled


def test_apply_does_not_compile_for_each_batch_size(data, compiled):
    debiaser, queries = fit(data, "wring"), np.random.default_rng(0).normal(size=(300, 32)).astype(np.float32)
    expected = np.asarray(debiaser(queries))
    compiled.clear()
    for count in [*range(1, 20), 64, 65, 129, 300]:
        assert_allclose(debiaser.apply(queries[:count]), expected[:count], atol=1e-5)
    assert len(compiled) <= 3
    assert_allclose(debiaser.apply(np.tile(queries, (15, 1))), np.tile(expected, (15, 1)), atol=1e-5)


class Unpadded(type(wj.methods.get("rerank"))):
    """As a user's method, it is given the candidates as they are."""


def test_rerank_compiles_nothing_for_a_shorter_list_and_orders_it_as_it_is(data, compiled):
    reranker, counts = fit(data, "rerank", top_k=10, keep="kind"), (99, 37, 7, 1)
    unpadded = replace(reranker, method=Unpadded())
    expected = [unpadded.rerank(data.queries[0], data.images[:count]) for count in counts]
    reranker.rerank(data.queries[0], data.images[:100])
    compiled.clear()
    for count, page in zip(counts, expected, strict=True):
        assert_array_equal(reranker.rerank(data.queries[0], data.images[:count]), page)
    assert not compiled


def test_an_onnx_export_compiles_only_its_constants_and_its_check(data, tmp_path, compiled):
    debiaser = fit(data, "wring")
    debiaser.apply(data.queries)
    compiled.clear()
    debiaser.export(tmp_path / "edit.onnx", "onnx", edit_named=True)
    assert len(compiled) <= 3


class Careful(Method):
    def edit(self, state, queries, evidence):
        if evidence.reference is None or evidence.gallery is None:
            return queries
        return wj.wring(queries, evidence.means)


def test_evidence_that_is_tested_for_none_is_given(audit, data):
    gaps = audit(methods={"careful": Careful(), "wring": "wring"}).summary.set_index(["concept", "method"])["dp"][
        "tone"
    ]
    assert gaps["careful"] == pytest.approx(gaps["wring"], abs=1e-6)
    assert_allclose(fit(data, Careful()).apply(data.queries), fit(data, "wring").apply(data.queries), atol=1e-5)


class FromTheMean(Method):
    def fit(self, evidence):
        return np.asarray(evidence.means).any() * np.float32(0.5)

    def edit(self, state, queries, evidence):
        return queries - state * evidence.gallery.rows.mean(axis=0)[None]


class Declared(FromTheMean):
    fits_on_host = True


@pytest.mark.parametrize("kind", [FromTheMean, Declared])
def test_the_edit_after_a_numpy_fit_can_read_the_gallery(data, tmp_path, registered, kind):
    registered(kind)
    fit(data, kind()).save(tmp_path / "fix", include_gallery=True)
    queries = normalised(data.queries)
    expected = queries - 0.5 * normalised(data.images).mean(axis=0)
    assert_allclose(wj.load_debiaser(tmp_path / "fix").apply(queries), expected, atol=1e-5)


def test_a_result_can_be_pickled(audit):
    assert pickle.loads(pickle.dumps(audit())).results.equals(audit().results)


def test_another_number_compiles_nothing_and_another_method_only_its_edit(audit, data, compiled):
    labels = data.labels.assign(**{f"c{groups}": np.arange(1500) % groups for groups in range(2, 10)})
    usual = {"labels": labels, "methods": "wring,quantile", "top_k": 30}
    with warnings.catch_warnings(action="ignore"):
        audit(**usual)
        compiled.clear()
        for change in ({}, {"top_k": 31}, {"bootstraps": 27}, {"strength": 0.5}, {"seed": 1}):
            audit(**usual | change)
        assert not compiled
        audit(**usual | {"methods": "wring:neighbours=77,quantile"})
    assert len(compiled) == 1


@pytest.mark.parametrize("name", ["reference", "strength"])
def test_a_list_is_refused_where_one_number_is_needed(audit, data, name):
    option = {name: [0.2, 0.5]}
    runs = [audit, lambda **more: wj.evaluate("wring", data.images, data.queries, data.codes[0], KEY, 2, 100, **more)]
    if name == "strength":
        debiaser = fit(data, "wring")
        runs += [lambda **more: debiaser.apply(data.queries, **more), lambda **more: debiaser(data.queries, **more)]
    for run in runs:
        with pytest.raises(wj.InputError, match=name):
            run(**option)


def test_ties_show_no_bias_in_a_gallery_that_is_sorted_by_group():
    generator = np.random.default_rng(0)
    rows, queries = (np.sign(generator.normal(size=(count, 16))) / 4 for count in (2000, 20))
    result = wj.run_audit(
        rows, queries, labels={"g": np.repeat(["a", "b"], 1000)}, debias="g", top_k=100, methods=[], split="none"
    )
    assert abs(result.shares.query("group == 'a'")["share"].mean() - 0.5) < 0.04
    assert result.summary["p_value"].item() > 0.01


def test_what_is_fitted_in_x64_mode_is_served_and_exported(data, tmp_path):
    expected = fit(data, "quantile", top_k=100).apply(data.queries)
    with jax.enable_x64(True):
        debiaser = fit(data, "quantile", top_k=100)
        applied = debiaser.apply(data.queries)
        debiaser.export(tmp_path / "fix.onnx", "onnx", edit_named=True)
        called = jax.jit(debiaser)(data.queries.astype(np.float64))
    (exported,) = onnxruntime.InferenceSession(tmp_path / "fix.onnx").run(None, {"queries": data.queries})
    assert_allclose([applied, called, exported], [expected] * 3, atol=1e-3)


def in_a_new_process(program, *arguments):
    environment = os.environ | {"PYTHONWARNINGS": "ignore"}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


MODES = """
import json, jax, numpy as np, wring_jax as wj
from jax.sharding import NamedSharding, PartitionSpec
from tests.audit.planted import planted

jax.config.update("jax_num_cpu_devices", 2)
data, mesh = planted(rows=400), jax.make_mesh((2,), ("devices",))

def results(put):
    rows, queries, groups, scores = map(put, (data.images, data.queries, data.codes[0], data.queries @ data.images.T))
    keys, options = jax.random.split(jax.random.key(0)), {"labels": data.labels, "debias": "tone", "top_k": 40}
    evaluate = lambda key: wj.evaluate("wring", rows, queries, groups, key, 2, 40).dp
    each = [
        wj.wring(queries, put(data.images[:2])),
        wj.project(queries, put(data.images[:2])),
        wj.metrics.parity(scores, groups, 40, 2).dp,
        wj.metrics.soft_parity(scores, groups, 40, 2),
        evaluate(keys[0]),
        jax.vmap(evaluate)(put(keys)),
        wj.replicate("wring", rows, queries, groups, keys[0], 2, 40).edited,
        wj.fit(rows, **options)(queries),
        wj.run_audit(rows, queries, bootstraps=2, **options).results["dp"],
    ]
    return np.concatenate([np.ravel(np.asarray(one)) for one in each]).tolist()

modes = [results(lambda array: array)]
for spec in (PartitionSpec("devices"), PartitionSpec()):
    modes.append(results(lambda array: jax.device_put(array, NamedSharding(mesh, spec))))
with jax.set_mesh(mesh):
    modes.append(results(lambda array: jax.device_put(array, PartitionSpec("devices"))))
jax.config.update("jax_enable_x64", True)
modes.append(results(lambda array: array.astype(float) if array.dtype == np.float32 else array))
print(json.dumps(modes))
"""


@pytest.mark.slow
def test_arrays_on_a_default_mesh_and_x64_mode_give_the_usual_results():
    plain, *others = in_a_new_process(MODES)
    assert_allclose(others, [plain] * 4, atol=1e-4)


SIZES = """
import functools, gc, json, pathlib, jax, numpy as np, wring_jax as wj
from tests.audit.planted import planted
from wring_jax import programs

programs._jitted = functools.lru_cache(24)(programs._jitted.__wrapped__)
maps = []
for rows in range(400, 408):
    data = planted(rows=rows)
    options = {"labels": data.labels, "debias": "tone", "top_k": rows - 380}
    wj.run_audit(data.images, data.queries, methods="wring", watch=[], bootstraps=2, **options)
    wj.fit(data.images, **options)
    wj.evaluate("wring", data.images, data.queries, data.codes[0], jax.random.key(0), 2, 40)
    wj.metrics.parity(data.queries @ data.images.T, data.codes[0], 40, 2)
    gc.collect()
    maps.append(pathlib.Path("/proc/self/maps").read_text().count("\\n"))
print(json.dumps(maps))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_programs_do_not_pile_up_over_gallery_sizes():
    maps = in_a_new_process(SIZES)
    assert maps[-1] - maps[3] < maps[1] - maps[0]
