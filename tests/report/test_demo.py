import re
import shlex

import numpy as np
import pytest

import wring_jax as wj


@pytest.mark.slow
def test_the_demo_runs_offline_and_replaces_its_own_output(wring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("wring_jax.embedding.pipeline.load_encoder", None)
    folder = tmp_path / "out" / "demo"
    folder.mkdir(parents=True)
    (folder / "run.json").write_text('{"demo": true, "format_version": 1, "files": ["report.html"]}')
    (folder / "report.html").write_text("an earlier demo")
    (folder / "notes.txt").write_text("mine")
    ran = wring("demo")
    assert ran.status == 0 and "drawn" in ran.out and "Warning" not in ran.err
    page = (folder / "report.html").read_text("utf-8")
    for words in ("images are drawn", "Retrieval is biased by", "image/jpeg", "frontier-figure", 'class="scan"'):
        assert words in page
    assert wj.load_result(folder).run["demo"] is True
    assert (folder / "notes.txt").read_text() == "mine"

    fitting, applying = re.findall("^(?:To apply it:| {12}) (wring .*)", ran.out, re.M)
    for command in (fitting, applying):
        assert command in page and wring(*shlex.split(command)[1:]).status == 0
    gallery, queries = wj.load_demo()
    debiaser = wj.fit(gallery, debias="background", method=re.search(r"--method (\S+)", fitting)[1])
    np.testing.assert_allclose(np.load(applying.split()[-1]), debiaser.apply(queries), atol=1e-6)
    assert wj.load_result(folder).replicate(0, "wring", folder / "gallery.parquet").rankings.shape[1] == 100


def test_the_demo_keeps_any_other_audit(wring, result, tmp_path):
    result.save(tmp_path)
    before = (tmp_path / "summary.csv").read_bytes()
    ran = wring("demo", "--out", tmp_path)
    assert ran.status == 2 and "--overwrite" in ran.err
    assert (tmp_path / "summary.csv").read_bytes() == before
