"""`wj.sweep`, against single audits."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import wring_jax as wj
from wring_jax import programs
from wring_jax.audit.inputs import labelled

OVER = {"shrinkage": [0.25, 1], "strength": [0.5, 1], "reference": [0.2, 150], "top_k": [50, 100]}
OPTIONS = {"debias": "tone", "bootstraps": 8}


def first_group(groups, expected):
    return (groups == 0).mean()


@pytest.fixture(scope="module")
def swept(gallery, data):
    return wj.sweep(gallery, data.queries, over=OVER, methods=["wring", "leace"], progress=False, **OPTIONS)


def test_a_row_is_that_of_a_single_audit(swept, gallery, data):
    methods = {"wring": "wring", "leace": "leace:shrinkage=0.25"}
    single = wj.run_audit(gallery, data.queries, methods=methods, strength=0.5, reference=150, top_k=50, **OPTIONS)
    rows = swept.summary.query("reference == 150 and top_k == 50 and strength != 1 and shrinkage != 1")
    pd.testing.assert_frame_equal(
        rows[single.summary.columns].reset_index(drop=True), single.summary, check_dtype=False
    )


def test_a_method_that_lacks_a_setting_runs_once_and_no_oracle_runs(swept):
    rows = swept.summary.query("concept == 'tone'")
    assert rows["method"].value_counts().to_dict() == {"leace": 16, "wring": 8, "baseline": 4}
    assert rows.columns[:4].tolist() == list(OVER)
    assert rows.groupby("method")["shrinkage"].count().to_dict() == {"leace": 16, "wring": 0, "baseline": 0}


def test_floats_share_one_program_and_the_gallery_is_read_once(gallery, data, monkeypatch):
    opened, open_gallery = [], labelled.open_gallery
    monkeypatch.setattr(labelled, "open_gallery", lambda *arguments: opened.append(1) or open_gallery(*arguments))

    def new_programs(values):
        monkeypatch.setattr(programs, "_jitted", cache(programs._jitted.__wrapped__))
        # Reference sides of nearly one size are padded alike.
        over = {"shrinkage": values, "seed": range(len(values)), "reference": [300, 290][: len(values)]}
        wj.sweep(gallery, data.queries, over=over, methods="leace", metrics={"first": first_group}, **OPTIONS)
        return programs._jitted.cache_info().misses

    assert new_programs([0.5]) == new_programs([0, 0.5])
    assert len(opened) == 2


def test_the_default_depth_is_one_for_all_and_a_hopeless_point_is_reported(gallery, data):
    with pytest.warns(wj.WringWarning, match="At reference 0.0005: .* lacks a group"):
        over = {"reference": [0.0005, 0.5]}
        swept = wj.sweep(gallery, data.queries, over=over, methods="wring", min_group=0, **OPTIONS)
    assert set(swept.summary["top_k"]) == {75}
    assert swept.summary.query("method == 'wring' and concept == 'tone'")["dp"].isna().tolist() == [True, False]


def test_a_swept_setting_leaves_the_methods_name(swept, gallery, data):
    over = {"shrinkage": [0.25]}
    rows = wj.sweep(gallery, data.queries, over=over, methods="leace:shrinkage=0.5", top_k=100, **OPTIONS).summary
    same = swept.summary.query("shrinkage == 0.25 and strength == 1 and reference == 0.2 and top_k == 100")
    np.testing.assert_allclose(rows.query("method == 'leace'")["dp"], same["dp"], atol=1e-6)


def test_a_point_that_is_too_large_is_refused_before_any_audit(gallery, data, monkeypatch):
    monkeypatch.setattr("wring_jax.research.grid.run", None)
    queries = np.resize(data.queries, (400, data.queries.shape[1]))
    with pytest.raises(wj.InputError, match="rows of results"):
        wj.sweep(gallery, queries, over={"bootstraps": [2, 100_000]}, debias="tone", top_k=[5, 10])


def test_the_plot_draws_the_first_name_with_the_others_held(swept):
    left, right = swept.plot(top_k=50, strength=0.5)
    rows = swept.summary.query("method == 'leace' and top_k == 50 and strength == 0.5 and reference == 150")
    np.testing.assert_allclose(
        left.lines[2].get_xydata(), rows.query("concept == 'tone'")[["shrinkage", "dp"]] * [1, 100]
    )
    np.testing.assert_allclose(right.lines[1].get_ydata(), 100 * rows.query("concept == 'kind'")["abs_change"])
    assert np.ptp(left.lines[1].get_ydata()) == 0  # wring has no shrinkage
    assert (len(left.collections), right.get_title("left")) == (3, "strength 0.5, reference 150, top_k 50")
    pyplot.close(left.figure)
    with pytest.raises(wj.InputError, match="50, 100"):
        swept.plot(top_k=7)


def test_latex_names_the_rows_by_what_was_swept(swept):
    rows = swept.summary.query("top_k == 50 and strength != 0.5 and reference == 150")
    body = [line.split(" & ")[:2] for line in wj.report.latex_table(rows, layout="wide").splitlines()[9:13]]
    assert body == [["baseline", "-"], ["wring", "-"], ["leace", "0.25"], ["leace", "1.0"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"over": {"shrinkag": [0.5]}, "methods": "leace"}, "'shrinkag' is no numeric option.*'shrinkage'"),
        ({"over": {"shrinkage": [0.5]}}, "no method here has it"),
        ({"over": {"shrinkage": [0.5, 2]}, "methods": "leace"}, "shrinkage must be from 0 to 1"),
        ({"over": {"strength": [0.5, 2]}}, "A strength is 2"),
        ({"over": {"reference": [0.5, -1]}}, "`reference` is -1"),
        ({"over": {"strength": 0.5}}, "Give a list"),
        ({"over": {"bootstraps": [5]}}, "both swept and set"),
        ({"over": {"shrinkage": [1]}, "methods": ["leace", "leace:shrinkage=0.5"]}, "Two methods are leace"),
        ({"over": {}}, "must be a dict"),
        ({"over": {"seed": [1]}, "scan": True}, "no place for `scan`"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_read(options, words):
    with pytest.raises(wj.InputError, match=words):
        wj.sweep("absent.parquet", "absent.npy", **OPTIONS | options)
