"""The report's steps, pasted in order."""

import html
import re
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from wring_jax.report.applying import steps_to_apply
from wring_jax.report.debiasing import Debiasing

pytestmark = pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")

QUERIES = np.eye(12)[2] + np.eye(12)[:2].sum(axis=0) + 0.5 * np.eye(12)[4:8]
READING = {"labels": "my labels.csv", "id_column": "sku=code", "embedding_column": "new"}


@pytest.fixture
def files(gallery, tmp_path, monkeypatch):
    """A gallery that cannot be read without flags: it has two columns of vectors, and keys of two names."""
    monkeypatch.chdir(tmp_path)
    codes = [f"c{row}" for row in range(len(gallery))]
    rows = {"code": codes, "old": list(gallery.embeddings[::-1]), "new": list(gallery.embeddings)}
    pd.DataFrame(rows).to_parquet("g.parquet")
    gallery.labels.set_axis(["skin tone", "size", "coin"], axis=1).assign(sku=codes)[::-1].to_csv(
        READING["labels"], index=False
    )
    np.save("q.npy", QUERIES)
    flags = [word for key, value in READING.items() for word in ("--" + key.replace("_", "-"), value)]
    return "audit", tmp_path / "g.parquet", "--queries", "q.npy", *flags, "--top-k", 50, "--bootstraps", 4, "-o", "out"


def on_the_page(folder):
    page = (folder / "report.html").read_text("utf-8")
    return [html.unescape(line) for line in re.findall("<p><code>(wring .*?)</code></p>", page)]


@pytest.mark.parametrize(
    ("method", "flags", "settings"),
    [
        ("quantile", ["--target", "size=uniform", "--strength", 0.8], {"top_k": 50, "strength": 0.8}),
        ("leace", ["--target", "size=uniform"], {}),
        ("wring", [], {}),
        ("wring:nearest", [], {}),
        ("tuned", [], {"top_k": 50}),
    ],
)
def test_the_commands_of_two_concepts_run_in_order_and_serve_what_was_audited(
    wring, files, tmp_path, method, flags, settings
):
    ran = wring(*files, "--debias", "skin tone,size", "--methods", method, *flags)
    commands = on_the_page(tmp_path / "out")
    assert [command.split()[1] for command in commands] == ["fit", "apply"] * 2
    assert re.findall("^(?:To apply it:| {12}) (wring .*)", ran.out.replace(f"{tmp_path}/", ""), re.M) == commands
    assert all(f"--method {method} -" in command for command in commands[::2])
    assert ("--include-gallery" in commands[0]) == (method in ("wring:nearest", "tuned"))
    assert ("--top-k" in commands[0]) == ("top_k" in settings)
    for command in commands:
        assert wring(*shlex.split(command)[1:]).status == 0
    for concept, command in zip(["skin tone", "size"], commands[1::2], strict=True):
        target = "size=uniform" if (method, concept) == ("quantile", "size") else None
        expected = wj.fit("g.parquet", **READING, debias=concept, method=method, target=target, **settings)
        np.testing.assert_allclose(np.load(command.split()[-1]), expected.apply(QUERIES), atol=1e-6)


def test_the_step_after_fitting_a_reranker_reorders(wring, files, gallery, tmp_path):
    ran = wring(*files, "--debias", "size", "--methods", "rerank")
    (command,) = on_the_page(tmp_path / "out")
    assert wring(*shlex.split(command)[1:]).status == 0
    depth, step = re.search(r"top (\d+) embeddings, .* that (wj.*\)) gives", " ".join(ran.out.split())).groups()
    pool = np.argsort(-gallery.embeddings @ QUERIES[0] / np.linalg.norm(gallery.embeddings, axis=1))[: int(depth)]
    order = eval(step, {"wj": wj, "query": QUERIES[0], "candidates": gallery.embeddings[pool]})
    is_large = (gallery.labels["size"] == "large").to_numpy()
    assert (
        len(order) == 50
        and abs(is_large[pool[order]].mean() - is_large.mean()) < 0.1 < is_large[pool[:50]].mean() - 0.7
    )


def test_inputs_that_were_no_files_get_python(gallery):
    given = {"wj": wj, "gallery": gallery.embeddings, "labels": gallery.labels, "queries": QUERIES}
    method = "leace:shrinkage=0.5"
    result = wj.run_audit(
        gallery.embeddings, QUERIES, labels=gallery.labels, debias="size", methods=method, bootstraps=2
    )
    exec("\n".join(steps_to_apply(Debiasing.each(result)[0], method).lines), given)
    np.testing.assert_allclose(
        given["vectors"], wj.fit(gallery, debias="size", method=method).apply(QUERIES), atol=1e-6
    )


@pytest.mark.parametrize(("strays", "options"), [(1, {"reference": 0.6}), (3, {"reference": 0.05}), (1, {})])
def test_the_steps_fit_the_groups_that_were_audited(gallery, strays, options):
    labels = {"size": ["huge"] * strays + list(gallery.labels["size"][strays:])}
    given = {"wj": wj, "gallery": gallery.embeddings, "labels": labels, "queries": QUERIES}
    result = wj.run_audit(gallery.embeddings, QUERIES, labels=labels, debias="size", bootstraps=2, **options)
    exec("\n".join(steps_to_apply(Debiasing.each(result)[0], "wring").lines), given)
    groups = given["debiaser"].record["concepts"]["size"]
    assert groups == list(result.run["concepts"]["size"]["groups"])
    assert ("huge" in groups) == (options.get("reference") == 0.6)


def test_a_finished_fix_needs_no_command(gallery):
    result = wj.run_audit(gallery, QUERIES, debias="size", methods={"mine": QUERIES[::-1]}, bootstraps=2)
    assert steps_to_apply(Debiasing.each(result)[0], "mine") is None


def test_the_page_names_no_folder_outside_the_working_one(gallery, tmp_path):
    (home := tmp_path / "private").mkdir()
    replace(gallery, model=str(home / "model")).save(home / "g.parquet")
    np.save(home / "q.npy", QUERIES), gallery.labels.add_prefix("my ").to_csv(home / "l.csv", index=False)
    files = {"gallery": home / "g.parquet", "queries": home / "q.npy", "labels": home / "l.csv"}
    wj.report.save_audit(wj.run_audit(**files, debias="my size", bootstraps=4), tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "private" not in page and "leaves out the folder of g.parquet, q.npy and l.csv" in page
    assert on_the_page(tmp_path)[0].startswith("wring fit g.parquet --labels l.csv")
