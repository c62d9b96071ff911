"""Audits and debiasers from a model's guesses."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import wring_jax as wj
from tests.audit.planted import write
from tests.encoders.tiny import write_tiny_checkpoint
from wring_jax.audit.inputs.pseudo_labels import PseudoLabeller
from wring_jax.explorer.sources import open_sources
from wring_jax.kernels.correction import correction
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.finding import Finding


@pytest.fixture(scope="module")
def tone(data):
    """Prompts that are a little wrong, and of which one is nearer to every image."""
    axes = data.axes
    return {"tone": {"light": axes[2] + 0.4 * axes[9] + 0.1 * axes[0], "dark": axes[1] + 0.4 * axes[10]}}


def gaps(result):
    return result.summary.set_index(["concept", "method"])["dp"]


def facts(result):
    return {title: " ".join(lines) for title, lines in Finding.of(Debiasing.each(result)[0]).facts.items()}


def test_true_labels_measure_and_say_how_well_the_model_guessed(audit, data, tone):
    result = audit(pseudo_label=tone, watch=[])
    assert dict(result.summary[["concept", "labels"]].to_numpy()) == {
        "tone": "given",
        "tone (model-labelled)": "model-labelled",
    }
    assert gaps(result)["tone", "baseline"] == pytest.approx(gaps(audit())["tone", "baseline"])
    assert gaps(result)["tone", "wring"] < 0.3 * gaps(result)["tone", "baseline"]

    few = (
        data.labels.sample(frac=1, random_state=0)
        .reset_index(drop=True)
        .mask(lambda table: table.index.to_series() > 400)
    )
    with pytest.warns(wj.WringWarning, match="no label"):
        shuffled = audit(pseudo_label=tone, labels=few, watch=[])
    for own, low, high in ((result, 0.93, 1), (shuffled, 0.4, 0.6)):
        agreement = own.run["pseudo_labels"]["tone"]["agreement"]
        assert list(agreement) == ["dark", "light"]
        assert all(low < group["agreed"] < high for group in agreement.values())
    assert sum(group["rows"] for group in agreement.values()) == 401
    assert f"true labels of tone: dark {agreement['dark']['agreed']:.0%} of" in facts(shuffled)["Guesses"]
    assert "rests on 401 labelled items, about 27 in each list" in facts(shuffled)["Take care"]
    # The guesses' own gap is meant to move, so it is no side effect.
    assert Debiasing.each(result)[0].watched == [] and "Take care" not in facts(result)


@pytest.fixture(scope="module")
def poor(data):
    """Prompts that follow `kind` as much as `tone`."""
    axes = data.axes
    return {"tone": {"light": axes[2] + 1.2 * axes[3] + axes[9], "dark": axes[1] + 1.2 * axes[4] + axes[10]}}


def only(data, rows):
    return data.labels[["tone"]].where(pd.Series(np.isin(np.arange(1500), rows)), axis=0)


def test_only_the_reference_sides_labels_correct_the_guesses(audit, data, poor):
    def lists(labels, **options):
        options = options or {"replicates": [(np.arange(60), np.arange(60, 1500))]}
        return audit(labels=labels, pseudo_label=poor, methods="wring", watch=[], **options).examples["row"].tolist()

    true = data.labels[["tone"]]
    flipped = true.replace({"dark": "light", "light": "dark"})
    assert lists(true) == lists(pd.concat([true[:60], flipped[60:]])) != lists(pd.concat([flipped[:30], true[30:]]))
    assert lists(true, split="none") == lists(flipped, split="none") == lists(None, split="none")


@pytest.mark.parametrize("debias", ["tone", "tone+kind", "tone:kind"])
def test_a_few_labels_close_a_gap_that_poor_guesses_leave(audit, data, poor, debias):
    options = {"methods": "leace", "reference": 100, "watch": "tone", "debias": debias}
    both, labels_alone = audit(pseudo_label=poor, **options), audit(**options)
    assert both.run["pseudo_labels"]["tone"]["corrected"]
    assert gaps(both)["tone", "leace"] < gaps(labels_alone)["tone", "leace"] + 0.03


def true_gap(data, debiaser):
    units, dark = data.images / np.linalg.norm(data.images, axis=1, keepdims=True), data.codes[0] == 0
    return np.abs(dark[np.argsort(-debiaser.apply(data.queries) @ units.T)[:, :200]].mean(axis=1) - dark.mean()).mean()


def test_fit_learns_from_every_label_and_from_none_against_a_group_that_they_lack(data, poor):
    def gap(labels, guesses=poor):
        options = {"debias": "tone", "method": "quantile", "top_k": 200, "pseudo_label": guesses}
        return true_gap(data, wj.fit(data.images, labels=labels, **options))

    guessed, some = gap(None), only(data, np.arange(200))
    labels_alone = gap(some, None)
    assert gap(only(data, np.arange(50))) < guessed / 2 and gap(some) < labels_alone + 0.03
    assert gap(only(data, np.flatnonzero(data.codes[0] == 0)[:50])) < guessed + 0.03
    # These prompts say nothing of tone, and one is nearer to every row.
    assert gap(some, {"tone": {"dark": data.axes[0] + data.axes[20], "light": data.axes[21]}}) < labels_alone + 0.03


def test_the_correction_is_the_minimum_that_scipy_finds():
    rng = np.random.default_rng(0)
    rows, groups = rng.normal(size=(80, 5)), rng.integers(3, size=80)
    members = np.eye(3)[groups]
    rows[:, :3] += members
    guessed = 0.3 * members + rng.normal(size=(80, 3))
    features = (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).sum())
    padded = (
        np.float32(np.pad(each, ((0, 9), (0, 0)), constant_values=fill))
        for each, fill in ((rows, 7), (guessed, 1), (members, 0))
    )
    trust, probe = jax.jit(correction)(*padded)

    def scores(x):
        return x[0] * guessed + features @ x[1:16].reshape(5, 3) + x[16:]

    def loss(x):
        penalty = 20 * (x[0] - 1) ** 2 + (0.15 + 2.85 * float(trust) ** 2) * x[1:16] @ x[1:16] + 4 * x[16:] @ x[16:]
        return penalty / 2 - np.sum(members * log_softmax(scores(x), axis=1))

    found = softmax(trust * guessed + rows @ probe.slopes.T + probe.intercepts, axis=1)
    np.testing.assert_allclose(found, softmax(scores(minimize(loss, np.zeros(19)).x), axis=1), atol=2e-3)


def test_guesses_need_no_labels_and_no_split(audit, data, tone):
    result = audit(pseudo_label=tone, labels=None, split="none", methods="wring")
    assert set(result.summary["labels"]) == {"model-labelled"}
    assert "flatter every fix. To check them, label a random sample" in facts(result)["Take care"]
    assert gaps(result)["tone", "wring"] < 0.3 * gaps(result)["tone", "baseline"]
    with pytest.raises(wj.InputError, match="none are left"):
        audit(pseudo_label=tone, debias="tone+kind", split="none")
    with pytest.raises(wj.InputError, match="`pseudo_label` tone="):
        audit(labels=None)


def test_a_debiaser_from_guesses_closes_the_true_gap(data, tone):
    debiaser = wj.fit(data.images, debias="tone", method="rerank", top_k=10, pseudo_label=tone)
    units, dark = data.images / np.linalg.norm(data.images, axis=1, keepdims=True), data.codes[0] == 0
    candidates = np.argsort(-units @ (data.queries[0] - 0.9 * data.axes[1]))[:400]
    assert dark[candidates[debiaser.rerank(data.queries[0], units[candidates])]].sum() in (4, 5, 6)
    assert dark[candidates[np.argsort(-units[candidates] @ data.queries[0])[:10]]].sum() > 7
    # The memberships are the prompts' own, in the concept's order.
    slopes, prompts = debiaser._state["slopes"], [v / np.linalg.norm(v) for v in tone["tone"].values()]
    assert np.corrcoef(slopes[0], prompts[1] - prompts[0])[0, 1] > 0.9999


def guessed(shares, lift, offset=0.0):
    """The share of rows guessed rightly, where a row's own prompt scores higher by `lift` standard deviations."""
    rng, groups = np.random.default_rng(0), "abc"[: len(shares)]
    truth, axes = rng.choice(len(shares), 3000, p=shares), np.eye(8)
    store = wj.load_store(30 * axes[7] + lift * axes[truth] + rng.normal(size=(3000, 8)))
    prompts = {group: axes[code] + (code == 0) * offset / 30 * axes[7] for code, group in enumerate(groups)}
    (guess,) = PseudoLabeller.of({"x": prompts}).label(store, None).each
    return np.mean(np.array(guess.groups)[guess.codes] == np.array(list(groups))[truth])


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize(("shares", "offset"), [((0.5, 0.5), 6), ((0.9, 0.1), 0), ((0.9, 0.1), 6), ((0.5, 0.5, 0), 0)])
def test_neither_unequal_groups_nor_a_favoured_prompt_misleads(shares, offset):
    assert guessed(shares, 4, offset) > 0.98


def test_an_absent_group_is_not_invented():
    with pytest.warns(wj.WringWarning, match="few or no rows whose x is b"):
        assert guessed((1, 0), 2.5) > 0.94
    with pytest.raises(wj.InputError, match="nothing to balance"):
        guessed((1, 0), 8)


@pytest.mark.parametrize("asked", ["tone=dark", "=a,b", "dark,light", ["tone=a,b", "Tone=c,d"], "size"])
def test_a_bad_request_is_refused(audit, asked):
    with pytest.raises(wj.InputError, match="age=young,old"):
        audit(pseudo_label=asked)


def test_prompts_alone_label_a_concept_that_has_no_column(data, tmp_path, wring):
    model = write_tiny_checkpoint(tmp_path / "model", dim=32)
    texts = wj.embed(["big", "small"], model=model).embeddings
    images = data.images + 3 * np.linalg.norm(data.images, axis=1, keepdims=True) * texts[data.codes[0]]
    start = write(data._replace(images=images.astype(np.float32)), tmp_path)
    (prompts := tmp_path / "prompts.csv").write_text("group,prompt\ndark,big\nlight,small\n")
    options = ["--prompts", prompts, "--model", model, "--top-k", 100, "--bootstraps", 8]
    ran = wring(*start, *options, "--debias", "size", "--pseudo-label", "tone", "--out", tmp_path / "a")
    assert ran.status == 2 and "Add a column 'concept'" in ran.err
    fitting = ["fit", *start[1:4], *options[:4], "--out", tmp_path / "fix", "--overwrite"]
    ran = wring(*fitting, "--debias", "size")
    assert f"The model guessed size: dark {np.sum(data.codes[0] == 0)}, light" in ran.out
    assert (
        "Agreement with the true labels of tone: dark 100%"
        in wring(*fitting, "--debias=tone", "--pseudo-label=tone").out
    )
    assert json.dumps(wj.load_debiaser(tmp_path / "fix").record["pseudo_labels"]["tone"]["prompts"]).count("big") == 1
    assert "Did you mean 'tone'" in wring(*fitting, "--debias", "tones").err

    (prompts := tmp_path / "both.csv").write_text(
        "concept,group,prompt\nsize,dark,big\nsize,light,small\ntone,dark,big\ntone,light,small\n"
    )
    with pytest.warns(wj.WringWarning, match="no column 'size'"):
        opened = open_sources([str(start[1])], labels=start[3], model=model, prompts=prompts, pseudo_label=["tone"])
    assert "Agreement with the true labels of tone: dark 100%" in " ".join(opened.guessed)
    collection, column = opened.collection, "tone (model-labelled)"
    assert {"tone", column, "size (model-labelled)"} < set(collection.search.debiased)
    shares = collection.search.compare(collection.debiaser(column, "leace"), column, collection.query("big")).shares
    assert shares[column].model_labelled and shares["tone"].gap("after") < 0.3 * shares["tone"].gap("before")


def test_a_target_holds_for_the_guesses_beside_the_labels(audit, tone):
    shares = audit(pseudo_label=tone, target="tone=dark:0.8,light:0.2", methods=[], watch=[]).shares
    assert shares.groupby(["concept", "group"], observed=True)["expected"].mean().tolist() == pytest.approx(
        [0.8, 0.2] * 2
    )


def test_a_few_labels_pool_no_group_and_do_not_pass_for_no_bias(audit, data, tone):
    labels = only(data, np.arange(30))
    labels.loc[30, "tone"] = "grey"
    with pytest.warns(wj.WringWarning, match="grey"):
        result = audit(pseudo_label=tone, labels=labels, watch=[], top_k=50)
    assert list(result.run["concepts"]["tone"]["groups"]) == ["dark", "grey", "light"]
    assert "the guesses show a bias" in facts(result)["Recommended"]
