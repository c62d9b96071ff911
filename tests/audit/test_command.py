"""`wring audit` as a user meets it."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from tests.audit.planted import write

KEPT = Path(__file__).parent / "kept"


@pytest.fixture
def command(data, tmp_path):
    return [*write(data, tmp_path), "--top-k", "100", "--bootstraps", "8", "--out", tmp_path / "out"]


def test_it_writes_every_file_and_overwrites_only_when_asked(wring, command, tmp_path):
    ran, out = (
        wring(*command, "--debias", "Tone", "--debias", "kind", "--watch", "tone", "--frontier"),
        tmp_path / "out",
    )
    assert ran.status == 0, ran.err
    assert "wring" in ran.out
    summary, run = pd.read_csv(out / "summary.csv"), json.loads((out / "run.json").read_text())
    assert len(summary) == 2 * 4 * 2
    assert summary[["dp", "dp_std", "change", "abs_change", "overlap"]].abs().le(1).all(axis=None)
    assert len(pd.read_parquet(out / "results.parquet")) == 16 * 8 * 6
    assert run["inputs"]["gallery"]["sha256"] == hashlib.sha256(command[1].read_bytes()).hexdigest()
    assert {"report.html", "frontier.csv"} <= set(run["files"])
    assert {".png", ".pdf"} <= {Path(name).suffix for name in run["files"]}

    refused = wring(*command, "--debias", "tone")
    assert (refused.status, "--overwrite" in refused.err) == (2, True)
    assert wring(*command, "--debias", "tone", "--overwrite").status == 0
    assert not (out / "frontier.csv").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--debias", "tones"], "Did you mean 'tone'"),
        (["--top-k", "1201"], "only 1,200 rows"),
        (["--top-k", "0"], "at least 1"),
        (["--bootstraps", "100001"], "the limit is 100,000"),
        (["--reference", "1"], "between 0 and 1"),
        (["--split", "other"], "holdout, none, paper"),
        (["--split", "none"], "--reference-set"),
        (["--top-k", "1,000"], "as 1000"),
        (["--cluster", "tone"], "too few to split"),
        (["--methods", "no_such.Method"], "cannot be imported"),
        (["--methods", "wrong"], "Did you mean 'wring'"),
        (["--methods", "leace:shrinkage=2"], "from 0 to 1"),
        (["--methods", "fairerclip"], "wring classify"),
        (["--methods", "wring:query-text"], "as text"),
        (["--directions", "up"], "mean, nearest"),
        (["--strength", "nan"], "from 0 to 1"),
        (["--keep", "tone"], "both debiased and kept"),
        (["--target", "tone=dark:0.9"], "every group"),
    ],
)
def test_bad_settings_get_a_remedy(wring, command, tmp_path, options, words):
    ran = wring(*command, "--debias", "tone", *options)
    assert (ran.status, words in ran.err) == (2, True), ran.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("fault", "file", "words"),
    [
        ("nan", "gallery.npy", "row 7"),
        ("zero", "gallery.npy", "only zeros"),
        ("rows", "labels.csv", "1,499"),
        ("width", "queries.npy", "31 dimensions"),
        ("one group", "labels.csv", "only one group"),
    ],
)
def test_bad_files_are_named(wring, command, data, tmp_path, fault, file, words):
    images, labels = data.images.copy(), data.labels.assign(tone="dark") if fault == "one group" else data.labels
    images[7] *= {"nan": np.nan, "zero": 0}.get(fault, 1)
    queries = data.queries[:, 1:] if fault == "width" else data.queries
    write(data._replace(images=images, queries=queries, labels=labels[1:] if fault == "rows" else labels), tmp_path)
    ran = wring(*command, "--debias", "tone")
    assert (ran.status, file in ran.err, words in ran.err) == (2, True, True), ran.err
    assert not (tmp_path / "out").exists()


def test_a_misspelt_concept_is_found_before_any_image_is_embedded(wring, tmp_path):
    ran = wring("audit", "demo:", "--queries", "queries:demo", "--debias", "shap", "--model", tmp_path, "-o", tmp_path)
    assert (ran.status, "Did you mean 'shape'" in ran.err) == (2, True), ran.err


def test_queries_from_another_model_are_refused(audit, data):
    gallery = wj.Store(np.arange(1500), data.images, data.labels, model="one/model")
    with pytest.raises(wj.InputError, match="two models"):
        audit(
            gallery=gallery, labels=None, queries=wj.Store(list("abcdef"), data.queries, pd.DataFrame(), "other/model")
        )


@pytest.mark.parametrize("convert", [np.float64, np.asfortranarray, np.ndarray.tolist])
def test_other_kinds_of_array_give_the_same_result(audit, data, convert):
    pd.testing.assert_frame_equal(audit(gallery=convert(data.images)).summary, audit().summary, atol=1e-6)


def test_a_failed_report_leaves_no_output_and_keeps_the_sweep(wring, command, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    ran = wring(*command, "--debias", "tone")
    assert (ran.status, "No space left" in ran.err) == (2, True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".checkpoints"]


def test_results_of_format_1_open_and_newer_ones_are_refused(tmp_path):
    result, written = wj.load_result(KEPT / "result-v1"), pd.read_csv(KEPT / "result-v1/summary.csv")
    pd.testing.assert_frame_equal(result.summary[written.columns], written, check_dtype=False, atol=1e-6)
    assert result.summary[["kl", "p_value"]].isna().all(axis=None)
    wj.report.save_audit(result, tmp_path / "again")
    pd.testing.assert_frame_equal(wj.load_result(tmp_path / "again").results, result.results)
    assert not (result.examples.empty or result.frontier.empty or result.scan.empty)
    newer = shutil.copytree(KEPT / "result-v1", tmp_path / "newer") / "run.json"
    newer.write_text(json.dumps(json.loads(newer.read_text()) | {"format_version": 99}))
    with pytest.raises(wj.InputError, match="Upgrade"):
        wj.load_result(newer.parent)


def test_results_of_format_2_open():
    result, written = wj.load_result(KEPT / "result-v2"), pd.read_csv(KEPT / "result-v2/summary.csv")
    pd.testing.assert_frame_equal(result.summary[written.columns], written, check_dtype=False, atol=1e-6)
    assert result.by("query")["p_value"].notna().any()
