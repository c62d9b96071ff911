"""A user's metric, and a new entry in the table of metrics, in every place that shows one."""

from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import wring_jax as wj
from wring_jax import programs
from wring_jax.metrics.table import METRICS, Metric
from wring_jax.report.gate import Gate


def total_variation(groups, expected):
    return jnp.abs(jnp.bincount(groups, length=len(expected)) / len(groups) - expected).sum() / 2


def check_everywhere(result, name, folder, user_metrics=()):
    """With two groups the total variation is `dp`, so each place must show the same figure for both."""
    rows = result.summary.query("concept == 'tone'")
    ours, usual = (wj.compare(result, metric=metric).query("concept == 'tone'") for metric in (name, "dp"))
    if user_metrics:  # theirs is the interval of Nadeau and Bengio
        each = result.results.query("concept == 'tone'").pivot_table("dp", "replicate", "method", observed=True)
        each, factor = each[list(rows["method"])], stats.t.isf(0.025, 7) * np.sqrt(1 / 8 + 0.8 / 0.2)
        low, high = ((each.mean() + sign * factor * each.std()).clip(0, 1).to_numpy() for sign in (-1, 1))
        rows = rows.assign(dp_low=low, dp_high=high)
        usual = usual.assign(low=usual["difference"] - factor * (each["wring"] - each["baseline"]).std())
    for end in ("", "_low", "_high"):
        np.testing.assert_allclose(rows[name + end].clip(0, 1), rows["dp" + end], atol=1e-6)
    np.testing.assert_allclose(ours[["difference", "low", "wins"]], usual[["difference", "low", "wins"]], atol=1e-6)
    gap = rows["dp"].iloc[1]
    gate = Gate.of([f"{name}={gap + 0.001}", f"{name}={gap - 0.001}"], [], None, user_metrics)
    assert [check.passed for check in gate.checks(result)] == [True, False]
    result.save(folder)
    assert wj.load_result(folder).summary.equals(result.summary)
    return gap


def test_a_users_metric_is_a_column_like_dp(gallery, data, options, tmp_path, capsys):
    result = wj.run_audit(gallery, data.queries, methods="wring", metrics={"my tv": total_variation}, **options)
    gap = check_everywhere(result, "my tv", tmp_path, ["my tv"])
    latex = wj.report.latex_table(result, "my tv")
    assert f"tone & wring & {gap:.3f} " in latex
    assert "my tv unscaled" in latex
    wj.report.print_summary(result)
    assert f" {gap:.3f} " in capsys.readouterr().out


def test_one_entry_is_all_that_a_built_in_metric_needs(gallery, data, options, tmp_path, monkeypatch):
    def function(lists):
        return jnp.abs(lists.parity.shares - lists.expected).sum(axis=-1) / 2

    monkeypatch.setitem(METRICS, "tv", Metric(function, "total variation", "share", (0, 1)))
    monkeypatch.setattr(programs, "_jitted", cache(programs._jitted.__wrapped__))
    result = wj.run_audit(gallery, data.queries, methods="wring", **options)
    gap = check_everywhere(result, "tv", tmp_path)
    latex = wj.report.latex_table(result, "tv")
    assert "& total variation &" in latex
    assert f"tone & wring & {100 * gap:.1f} " in latex
    with pytest.raises(wj.InputError, match="could never fail"):
        Gate.of(["tv=5"], [], None)
    older = wj.load_result(Path(__file__).parents[1] / "audit/kept/result-v2").summary
    assert older["tv"].isna().all()
    assert older["dp"].notna().all()


@pytest.mark.parametrize(
    ("name", "function", "words"),
    [
        ("dp", total_variation, "'dp' takes the name"),
        ("tv_low", total_variation, "'tv_low' takes the name"),
        ("mine", lambda groups, expected: np.bincount(groups).max(), "'mine' cannot be traced"),
        ("mine", 3, "'mine' cannot be traced"),
        ("mine", lambda groups, expected: expected, r"'mine' gives the shape \(3,\)"),
    ],
)
def test_a_bad_metric_is_refused_before_anything_is_read(name, function, words):
    with pytest.raises(wj.InputError, match=words):
        wj.run_audit("absent.parquet", "absent.npy", debias="tone", metrics={name: function})
