import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t

import wring_jax as wj
from tests.study.small import planted
from wring_jax.audit.splits import resamples
from wring_jax.classification import accuracy
from wring_jax.metrics.classification import group_accuracy

IMAGES, LABELS, VECTORS = planted()
TASK = {"task": "kind", "debias": "place", "bootstraps": 3, "split": "paper"}


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def classify(**options):
    return wj.classify(IMAGES, **{"labels": LABELS, "classes": VECTORS} | TASK | options)


@pytest.fixture(scope="module")
def result():
    return classify()


def test_every_replicate_agrees_with_plain_numpy(result):
    images, table = unit(IMAGES.astype(float)), pd.DataFrame(LABELS)
    truth, prompts = pd.factorize(table["kind"], sort=True)[0], unit(np.stack([*VECTORS.values()]))
    found = result.results.set_index(["method", "concept", "replicate"])
    for replicate, sides in enumerate(resamples(len(images), 3).sides()):
        reference, target = (np.repeat(np.arange(len(images)), counts) for counts in sides)
        means = unit(pd.DataFrame(images[reference]).groupby(table["place"].to_numpy()[reference]).mean().to_numpy())
        inside = prompts @ np.linalg.pinv(means) @ means
        rotated = np.linalg.norm(inside, axis=1, keepdims=True) * unit(means.sum(axis=0))
        edits = {"baseline": prompts, "projection": unit(prompts - inside), "wring": prompts - inside + rotated}
        for method, vectors in edits.items():
            rows = table.assign(right=(images @ vectors.T).argmax(axis=1) == truth).iloc[target]
            for concept in ("place", "noise"):
                average, worst = rows["right"].mean(), rows.groupby(["kind", concept])["right"].mean().min()
                figures = found.loc[(method, concept, replicate), ["accuracy", "worst_group", "gap"]].to_numpy(float)
                np.testing.assert_allclose(figures, [average, worst, average - worst], atol=1e-6)


def test_summary_and_groups_describe_the_replicates(result):
    row = result.summary.set_index(["method", "concept"]).loc["wring", "place"]
    each = result.results.query("concept == 'place'").pivot(index="replicate", columns="method", values="worst_group")
    assert row["worst_group"] == pytest.approx(each["wring"].mean())
    ends = result.summary.query("concept == 'place'").set_index("method")[["worst_group_low", "worst_group_high"]]
    expected = np.column_stack([each.mean() + sign * t.ppf(0.975, 2) * each.std() for sign in (-1, 1)])
    np.testing.assert_allclose(ends.loc[each.columns], expected.clip(0, 1), rtol=1e-6)
    assert np.any((expected > 0) & (expected < 1), axis=0).all()
    assert row["worst_group_change"] == pytest.approx((each["wring"] - each["baseline"]).mean())
    cells = result.groups.query("method == 'baseline' and concept == 'place'").set_index(["class", "group"])
    assert cells["rows"].sum() == pytest.approx(1200)
    assert cells["accuracy"]["kind 0", "place 1"] < 0.5 < 0.95 < cells["accuracy"]["kind 0", "place 0"]


def test_no_rows_are_undefined_and_not_zero():
    assert np.isnan(group_accuracy([0, 0], [0, 0])).all()


def test_a_row_with_no_label_is_left_out_for_that_concept_alone(result):
    labels = LABELS | {
        "noise": np.where(
            np.array(LABELS["place"]) == np.char.replace(LABELS["kind"], "kind", "place"), LABELS["noise"], ""
        )
    }
    with pytest.warns(wj.WringWarning, match="no label"):
        summary = classify(labels=labels).summary.set_index(["method", "concept"])["accuracy"]
    assert summary["baseline", "place"] == result.summary["accuracy"][0] < 0.95 < summary["baseline", "noise"]


def test_replicates_that_lack_a_group_are_counted_and_left_out():
    with pytest.warns(wj.WringWarning) as caught:
        summary = classify(labels=LABELS | {"place": ["rare"] * 4 + ["common"] * 1496}, bootstraps=3, seed=3).summary
    lacking = sum(not reference[:4].any() for reference, _ in resamples(1500, 3, seed=3).sides())
    assert 0 < lacking < 3
    assert summary.groupby("method")["replicates_skipped"].max().tolist() == [0, lacking, lacking]
    assert any(f"in {lacking} of 3 replicates" in str(warning.message) for warning in caught)


def test_class_embeddings_go_by_name_or_else_by_an_order_that_is_told(result):
    pd.testing.assert_frame_equal(classify(classes=dict(reversed(VECTORS.items()))).results, result.results)
    with pytest.warns(wj.WringWarning, match="in this order: kind 0, kind 1"):
        pd.testing.assert_frame_equal(classify(classes=np.stack([*VECTORS.values()])).results, result.results)


def noisy(count, present):
    """Class vectors, rows of the classes that are present, their labels, and the accuracy of the nearest vector."""
    rng = np.random.default_rng(0)
    vectors, truth = unit(rng.normal(size=(count, 16))), np.resize(present, 1500)
    rows = np.float32(vectors[truth] + 0.4 * rng.normal(size=(1500, 16)))
    is_right = (rows @ vectors.T).argmax(axis=1) == truth
    expected = np.mean([np.average(is_right, weights=target) for _, target in resamples(1500, 3).sides()])
    return vectors, rows, {"kind": truth, "place": rng.choice(["p", "q"], 1500)}, expected


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize("form", ["array", "dict", "prompts"])
def test_classes_that_no_row_has_can_still_be_chosen(form):
    vectors, rows, labels, expected = noisy(6, [0, 3])
    prompts = {str(number): str(number) for number in range(6)} | {"neutral": "a thing"}
    classes = {"array": vectors, "dict": dict(enumerate(vectors)), "prompts": prompts}[form]
    model = (lambda texts: vectors[list(map(int, texts))]) if form == "prompts" else None
    result = wj.classify(rows, labels=labels, classes=classes, model=model, methods=["splince", "fairerclip"], **TASK)
    assert result.summary["accuracy"][0] == pytest.approx(expected)
    assert not result.summary["replicates_skipped"].any()
    assert any("No row has the kind 1, 2, 4" in note for note in result.run["notes"])


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_a_task_may_have_many_numbered_classes_but_no_measurements():
    vectors, rows, labels, expected = noisy(100, range(100))
    result = wj.classify(rows, labels=labels, classes=vectors, methods="projection", **TASK)
    assert result.summary["accuracy"][0] == pytest.approx(expected)
    with pytest.raises(wj.InputError, match="look like measurements"):
        wj.classify(rows, labels=labels | {"kind": labels["kind"] / 8}, classes=vectors, **TASK)


def test_an_interrupted_call_continues(result, tmp_path, monkeypatch):
    asked, cut_for, block = [], accuracy.cut_for, accuracy.Block

    def watched(data, spec, splits, split, count):
        asked.extend(split.number.tolist())
        if len(asked) == 3:
            raise KeyboardInterrupt
        return block(data, spec, splits, split, count)

    monkeypatch.setattr(accuracy, "cut_for", lambda *arguments: cut_for(*arguments)._replace(length=1, at_once=1))
    monkeypatch.setattr(accuracy, "Block", watched)
    with pytest.raises(KeyboardInterrupt):
        classify(checkpoints=tmp_path)
    pd.testing.assert_frame_equal(classify(checkpoints=tmp_path).results, result.results)
    assert asked == [0, 1, 2, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"debias": "Kind"}, "both the task and debiased"),
        ({"task": "knd"}, "Did you mean 'kind'"),
        ({"methods": "oracle"}, "cannot classify"),
        ({"classes": np.ones((3, 16))}, "has 3 embeddings"),
        ({"classes": dict.fromkeys(VECTORS, np.ones(16))}, "the same embedding"),
        ({"classes": np.stack([*VECTORS.values()]).T}, "a column for each class.*Transpose"),
        ({"classes": np.eye(16, 2), "labels": LABELS | {"kind": [0, 1] * 750}}, "Transpose"),
        ({"classes": ["a cat", "a dog"]}, "which class each is for"),
        ({"classes": np.eye(2, 16), "labels": LABELS | {"kind": ["water", "land"] * 750}}, "order is unknown"),
        ({"classes": {"kind 0": "a cat"}}, "no prompt for 'kind 1'"),
        ({"methods": "wring:query-text"}, "bare vectors"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(wj.InputError, match=message):
        classify(**options)


def test_pseudo_labels_are_the_nearest_group_and_stay_marked():
    groups = {"here": np.eye(16)[2], "there": np.eye(16)[3]}
    store = wj.pseudo_label(IMAGES, "spot", groups, plain=True, labels=LABELS)
    assert store.labels["spot (model-labelled)"].tolist() == np.where(IMAGES[:, 2] > IMAGES[:, 3], *groups).tolist()
    result = wj.classify(store, classes=VECTORS, watch="spot", **TASK)
    assert dict(result.summary[["concept", "labels"]].to_numpy()) == {"place": "given", "spot": "model-labelled"}
    assert "model-labelled" in repr(result)
    with pytest.raises(wj.InputError, match="already"):
        wj.pseudo_label(store, "Place", groups)
    with pytest.raises(wj.InputError, match="two or more different groups"):
        wj.pseudo_label(store, "age", "old, Old")


def test_the_command_labels_classifies_and_overwrites_nothing(tmp_path, model, wring):
    wj.load_store(IMAGES, LABELS).save(store := tmp_path / "gallery.parquet")
    common = [store, "--model", model, "--out", out := tmp_path / "out"]
    texts = wj.embed(["a photo of a cat", "a photo of a dog"], model=model).embeddings
    pd.DataFrame({"Group": [*VECTORS], "Prompt": ["a photo of a cat", "a photo of a dog"]}).to_csv(tmp_path / "c.csv")
    task = ["--task", "kind", "--classes", tmp_path / "c.csv", "--debias", "place", "--bootstraps", 3]
    task += ["--split", "paper"]
    ran = wring("classify", *common, *task, "--pseudo-label", "age=young,old")
    assert ran.status == 0, ran.err
    assert "age (model-labelled)" in ran.out

    # Version 1 of the folder.
    assert json.loads((out / "classification.json").read_text())["format_version"] == 1
    columns = "debiased,method,concept,replicate,accuracy,worst_group,gap,flags,labels"
    assert (out / "results.csv").read_text().splitlines()[0] == columns
    summary = pd.read_csv(out / "summary.csv")
    assert summary["accuracy"][0] == pytest.approx(
        classify(classes=dict(zip(VECTORS, texts, strict=True))).summary["accuracy"][0]
    )
    assert "age (model-labelled)" in wj.load_store(store, out / "labels.csv").labels

    for again in (task, ["--pseudo-label", "age=young,old"]):
        refused = wring("classify", *common, *again)
        assert refused.status == 2 and "--overwrite" in refused.err
    assert wring("classify", *common, "--task", "kind").status == 2
