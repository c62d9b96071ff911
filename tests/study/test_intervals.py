"""The intervals of classifications and studies."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from benchmarks.baseline import sweep
from tests.audit.halves import draws, halves_test
from tests.study import test_classify
from tests.study.test_classify import classify, unit
from tests.study.test_run import DATASET, IMAGES, LABELS, QUERIES, TOP, config, contents, output  # noqa: F401

EIGHT = 'methods = ["projection", "wring"]\nbootstraps = 8\ntop_k = 20\n'
ONE_CONCEPT = DATASET.replace(', "noise"]', ']\nwatch = "noise"')


def test_worst_group_accuracy_takes_its_width_from_the_halves(tmp_path):
    images, prompts = unit(test_classify.IMAGES.astype(float)), unit(np.stack([*test_classify.VECTORS.values()]))
    kind, place = (pd.factorize(np.array(test_classify.LABELS[name]), sort=True)[0] for name in ("kind", "place"))

    def worst_groups(reference, target):
        means = np.stack([images[reference][place[reference] == group].mean(axis=0) for group in range(2)])
        edits = np.stack([prompts, unit(prompts - prompts @ np.linalg.pinv(means) @ means)])
        is_right = (edits @ images[target].T).argmax(axis=1) == kind[target]
        before, after = pd.DataFrame(is_right.T).groupby([kind[target], place[target]]).mean().min()
        return before, after, after - before

    figures = [np.array([worst_groups(*draw) for draw in each]) for each in draws()]
    low, high, p_value = halves_test(*figures, top_k=np.inf)
    result = classify(split="holdout", bootstraps=8, methods="projection", watch=[])
    np.testing.assert_allclose(result.summary["worst_group_low"], low[:2], atol=1e-5)
    assert result.summary["worst_group_change_high"][1] == pytest.approx(high[2], abs=1e-5)
    assert wj.compare(result)["p_value"].item() == pytest.approx(p_value[2], rel=1e-2)

    assert set(result.results["replicate"]) == set(range(8))
    assert result.groups.query("method == 'baseline'")["rows"].sum() == pytest.approx(1200)
    result.save(tmp_path)
    assert json.loads((tmp_path / "classification.json").read_text())["settings"]["interval"] == "halves"


def test_a_classification_says_which_edits_had_no_halves():
    labels = test_classify.LABELS | {"place": np.where(np.arange(1500) < 3, "rare", "usual")}
    with pytest.warns(wj.WringWarning):
        result = classify(labels=labels, split="holdout", bootstraps=8, methods="projection", watch=[], min_group=0)
    assert [each["method"] for each in result.run["without_halves"]] == ["projection"]
    assert any("intervals of projection are the conservative" in note for note in result.run["notes"])


def test_a_leaderboard_takes_its_intervals_and_tests_from_the_halves(config):  # noqa: F811
    codes = [pd.factorize(np.array(LABELS["place"]), sort=True)[0]]
    depths_and_draws = zip((20, 10), draws(len(IMAGES)), strict=True)
    gaps = [sweep(IMAGES, codes, np.float32(QUERIES), k, each).mean(axis=(2, 3)) for k, each in depths_and_draws]
    study = wj.run_config(config(EIGHT, ONE_CONCEPT, output("leaderboard") + output("summary")))
    board = study.tables["leaderboard"].set_index("method").loc[["projection:mean", "wring:mean"]]
    np.testing.assert_allclose(board["dp_high"], halves_test(*(each[:, 1:] for each in gaps), top_k=20)[1], atol=1e-5)
    summary = study.tables["summary"].query("concept == 'place' and method != 'baseline'")
    np.testing.assert_allclose(summary["dp_high"], board["dp_high"], atol=1e-5)
    p_value = halves_test(*(each[:, 2] - each[:, 1] for each in gaps), top_k=20)[2]
    assert board["p_dp_against_first"].iloc[1] == pytest.approx(p_value, abs=1e-4)
    assert "Intervals and tests: from halves." in Path("out/toy/leaderboard.md").read_text()
    assert set(pd.read_parquet("out/toy/retrieval.parquet")["replicate"]) == set(range(8))


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize(
    ("top", "remark"),
    [
        (TOP + 'split = "paper"\n', "bootstrap."),
        (TOP.replace("20", "1"), "conservative."),
        (TOP.replace("20", "[1, 20]"), "from halves; conservative for baseline and wring:mean on toy at k = 1."),
    ],
)
def test_a_caption_names_the_interval_that_was_used(config, top, remark):  # noqa: F811
    wj.run_config(config(top, ONE_CONCEPT))
    assert f"Intervals and tests: {remark}" in Path("out/toy/summary.md").read_text()


def test_a_study_whose_record_has_older_keys_runs_again_in_its_folder(config):  # noqa: F811
    wj.run_config(config())
    before, path = contents("out/toy"), Path("out/toy/study.json")
    record = json.loads(path.read_text())
    del record["config"]["skip_missing"]
    record["config"] |= {"version": 1, "interval": "halves"}
    path.write_text(json.dumps(record))
    assert wj.run_config(config()).computed == 0
    assert contents("out/toy") == before
    record["config"]["interval"] = "conservative"
    path.write_text(json.dumps(record))
    with pytest.raises(wj.InputError, match="other settings"):
        wj.run_config(config())
