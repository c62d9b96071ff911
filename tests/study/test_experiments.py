"""Every config in experiments/, from images in the true layouts to tables and figures."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.study.small import lay_out_data_sets
from wring_jax import methods
from wring_jax.data.text.prompts import prompts_for
from wring_jax.data.text.queries import read_queries
from wring_jax.study.config import load_config

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
# A file that has a script of its name is that script's data.
CONFIGS = [path for path in sorted(EXPERIMENTS.rglob("*.toml")) if not path.with_suffix(".py").exists()]
PAPERS = [*EXPERIMENTS.glob("figure*.toml"), *EXPERIMENTS.glob("table*.toml")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = lay_out_data_sets(tmp_path_factory.mktemp("data"), dim=16)
    for name in ("people", "dogs", "fashion", "products"):
        more = pd.DataFrame({"query": list("abc"), "set": "more"})
        pd.concat([read_queries(f"queries:{name}"), more]).head(12).to_csv(folder / f"{name}.csv", index=False)
    return folder


def shrunk(path, data):
    """With twelve queries a set, so that code compiles once; small forests; and embeddings of the tiny model."""
    config = re.sub(r'(?m)^prompts = "(.+?)"', lambda name: f"prompts = '{path.parent / name[1]}'", path.read_text())
    config = config.replace('["Black", "White"]', '["Black", "Red"]')
    config = re.sub(r'"queries:(\w+)"', lambda name: f"'{data / name[1]}.csv'", config)
    config = re.sub(r'"sfid"|sfid(?= =)', '"sfid:trees=3"', config)
    return re.sub(r"(?m)^\[\[ready\]\]\n(.+\n)+|^model = .*$", "", config)


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_config_runs(config, data, model, tmp_path, wring):
    text = config.read_text()
    assert f"# Command: wring run {config.relative_to(EXPERIMENTS.parent).as_posix()}" in text
    assert "# Cost: " in text and "# Expected: " in text
    (copy := tmp_path / config.name).write_text(shrunk(config, data))
    out = tmp_path / "out"
    ran = wring("run", copy, "--data", data, "--model", model, "--top-k", 20, "--bootstraps", 2, "--out", out)
    assert ran.status == 0, ran.err

    outputs = tomllib.loads(text)["outputs"]
    if {output["kind"] for output in outputs} - {"scores", "similarity"}:  # those two keep no rows
        measured = {method for path in out.glob("*.parquet") for method in pd.read_parquet(path)["method"]}
        assert measured == set(load_config(copy).variants())
    for output in outputs:
        stem = out / output["name"]
        table = pd.read_csv(stem.with_suffix(".csv"))
        assert np.isfinite(table.select_dtypes("number")).any().sum() >= (1 if output["kind"] == "cost" else 2)
        markdown, latex = stem.with_suffix(".md").read_text(), stem.with_suffix(".tex").read_text()
        assert markdown.count("\n|") - 1 == latex.count("\\\\\n") > 1
        if output["kind"] in ("tradeoff", "scores", "examples"):
            assert np.asarray(Image.open(stem.with_suffix(".png"))).std() > 5
            assert stem.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        if "pseudo_labels" in text and output.get("where", {}).get("dataset", "celeba") == "celeba":
            assert all("model-labelled" in each for each in (markdown, latex, table.to_csv()))


def test_every_figure_and_table_of_the_paper_has_a_config():
    outputs = [output for path in PAPERS for output in tomllib.loads(path.read_text())["outputs"]]
    wanted = {*(f"figure-{number}" for number in range(3, 17)), *(f"table-{number}" for number in range(1, 10))}
    assert {output["name"].rstrip("abc") for output in outputs} == wanted


def test_the_papers_configs_resample_as_it_does():
    for path in PAPERS:
        config = load_config(path)
        assert all(config.split_of(output) == "paper" for output in config.outputs if output.kind != "similarity")


def test_products_for_men_and_women_are_not_described_as_people():
    found = [
        prompts_for("gender", ["Men", "Women"], dataset.prompts and path.parent / dataset.prompts)
        for path in CONFIGS
        for dataset in load_config(path).datasets.values()
        if dataset.only.get("gender") == ["Men", "Women"] and "gender" in dataset.debias
    ]
    with_unisex = prompts_for("gender", ["Men", "Women", "Unisex"])
    assert {(each.by_group, each.neutral) for each in found} == {(with_unisex.by_group[:2], with_unisex.neutral)}
    sportswear = load_config(EXPERIMENTS / "leaderboard.toml").datasets["sportswear"]
    (concept,) = sportswear.debias
    recoded = prompts_for(concept, list(sportswear.recode[concept].groups))
    assert (recoded.by_group, recoded.phrases) == (with_unisex.by_group[:2], with_unisex.phrases[:2])


def test_the_leaderboard_has_every_method_by_its_authors_recipe():
    listed = load_config(EXPERIMENTS / "leaderboard.toml").variants()
    for name in methods.names():
        if type(method := methods.get(name)).__module__.startswith("wring_jax."):
            assert {f"{name}:authors"} & {*listed} if hasattr(method, "authors") else {name, f"{name}:mean"} & {*listed}
