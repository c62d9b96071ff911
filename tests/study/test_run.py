"""`wring run`: its figures, its cache, its folder and its config."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from tests.encoders.tiny import write_tiny_checkpoint
from tests.study.small import ROWS, planted
from wring_jax.audit.splits import holdouts
from wring_jax.study import measuring, outputs
from wring_jax.study.config import load_config
from wring_jax.study.folder import read_record

KEPT = Path(__file__).parent / "version-1"
IMAGES, LABELS, VECTORS = planted(rows=ROWS)
QUERIES = np.resize(np.stack([*VECTORS.values()]), (12, 16)) + 0.1 * np.random.default_rng(0).normal(size=(12, 16))
TOP = 'methods = ["wring"]\nbootstraps = 2\ntop_k = 20\n'
DATASET = """
[datasets.toy]
source = "images.npy"
labels = "labels.csv"
queries = "queries.npy"
debias = ["place", "noise"]
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Writes a config beside small ready embeddings, with an empty cache."""
    monkeypatch.setenv("WRING_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    np.save("images.npy", IMAGES)
    np.save("queries.npy", QUERIES)
    pd.DataFrame(LABELS).to_csv("labels.csv", index=False)

    def write(top=TOP, dataset=DATASET, rest=""):
        Path("toy.toml").write_text(top + dataset + rest)
        return "toy.toml"

    return write


def output(kind, extra=""):
    return f'\n[[outputs]]\nkind = "{kind}"\nname = "{kind}"\n{extra}\n'


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_study_gives_the_audits_figures_and_says_which_method_had_fewer_replicates(config):
    top = 'methods = ["wring", "projection"]\nbootstraps = 2\ntop_k = 20\nfewer_bootstraps.projection = 1\n'
    study = wj.run_config(config(top))
    found = study.tables["summary"].set_index(["debiased", "method", "concept"])
    for method, count in (("wring:mean", 2), ("projection:mean", 1)):
        options = {"debias": ["place", "noise"], "watch": "place,noise", "top_k": 20, "bootstraps": count}
        audit = wj.run_audit(IMAGES, QUERIES, labels=LABELS, methods=method, **options).summary
        expected = audit[audit["method"] == method].set_index(["debiased", "method", "concept"])
        for column in ("dp", "abs_change", "replicates"):
            np.testing.assert_allclose(found.loc[expected.index, column], expected[column])
    assert "2 replicates; projection:mean has only 1" in Path("out/toy/summary.md").read_text()


def test_a_second_run_computes_and_changes_nothing(config, wring):
    path = config(rest=output("tradeoff"))
    assert "4 computed, 0 reused" in wring("run", path).out
    before = contents("out/toy")
    assert "0 computed, 4 reused" in wring("run", path).out
    assert contents("out/toy") == before


@pytest.mark.slow
def test_only_a_new_method_is_computed_and_an_old_output_goes(config):
    wj.run_config(config())
    wider = config(TOP.replace('"wring"', '"wring", "projection"'), rest=output("signed"))
    with pytest.raises(wj.InputError, match=r"other settings.*`overwrite`"):
        wj.run_config(wider)
    Path("out/toy/notes.txt").write_text("mine")
    study = wj.run_config(wider, overwrite=True)
    assert (study.computed, study.reused) == (2, 4)
    assert {Path(name).stem for name in contents("out/toy")} == {"signed", "retrieval", "study", "notes"}


def test_files_that_are_not_ours_or_were_edited_are_kept(config):
    Path("mine").mkdir()
    Path("mine/summary.csv").write_text("mine")
    with pytest.raises(wj.InputError, match=r"summary\.csv exists already"):
        wj.run_config(config(), "mine")
    wj.run_config(config())
    Path("out/toy/summary.tex").write_text("edited")
    before = contents("out/toy")
    with pytest.raises(wj.InputError, match=r"summary\.tex exists already"):
        wj.run_config(config())
    assert contents("out/toy") == before


@pytest.mark.slow
def test_no_change_to_an_input_meets_a_stale_cell(config, model):
    own = shutil.copytree(model, "model")
    Path("prompts.csv").write_text("group,prompt\nplace 0,indoors\nplace 1,outdoors\n")
    dataset = DATASET.replace(', "noise"]', ']\nwatch = "noise"\nprompts = "prompts.csv"')
    path = config(TOP + 'models = "model"\ndirections = "text"\n', dataset)
    changes = [
        lambda: None,
        lambda: np.save("images.npy", IMAGES[::-1]),
        lambda: np.save("queries.npy", QUERIES + 0.3),
        lambda: pd.DataFrame(LABELS).iloc[::-1].to_csv("labels.csv", index=False),
        lambda: Path("prompts.csv").write_text("group,prompt\nplace 0,a kitchen\nplace 1,outdoors\n"),
        lambda: write_tiny_checkpoint(own, seed=2),
    ]
    seen = set()
    for change in changes:
        change()
        study = wj.run_config(path, overwrite=True)
        assert (study.computed, study.reused) == (2, 0)
        seen.add(tuple(study.tables["summary"]["dp"]))
    assert len(seen) == len(changes)


@pytest.mark.parametrize("mishap", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_a_mishap_loses_no_finished_cell_and_leaves_no_file(config, monkeypatch, mishap):
    def audit(*arguments, **options):
        if options["debias"] == "noise":
            raise mishap
        return wj.run_audit(*arguments, **options)

    def fail(table):
        raise mishap

    for place, name, stand_in in ((measuring, "run_audit", audit), (outputs, "as_latex", fail)):
        with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, OSError)):
            patch.setattr(place, name, stand_in)
            wj.run_config(config())
        assert not [path for path in Path("out").rglob("*") if path.is_file()]
        assert len(list(Path("cache/cells").glob("*.parquet"))) == (2 if place is measuring else 4)
    assert wj.run_config(config()).computed == 0


def test_a_run_stopped_while_its_files_move_can_be_repeated(config, monkeypatch):
    move = Path.replace

    def stop(path, destination):
        if path.name == "study.json":
            raise KeyboardInterrupt
        return move(path, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop)
        wj.run_config(config())
    assert read_record(Path("out/toy")) is None
    assert wj.run_config(config()).computed == 0


def test_two_runs_share_the_cache_and_a_damaged_cell_is_made_again(config):
    path = config()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda out: wj.run_config(path, out), ["a", "b"])
    assert first.computed + second.computed == 4
    assert contents("a") == contents("b")
    cell = next(Path("cache/cells").glob("*.parquet"))
    cell.write_bytes(cell.read_bytes()[:-20])
    assert wj.run_config(path, "c").computed == 1
    assert contents("c") == contents("a")


def test_scores_and_similarity_agree_with_plain_numpy(config):
    tables = wj.run_config(config(rest=output("scores", 'where.query = "query 1"') + output("similarity"))).tables
    images, labels = IMAGES / np.linalg.norm(IMAGES, axis=1, keepdims=True), pd.DataFrame(LABELS)
    target = np.flatnonzero(next(holdouts(ROWS, 1).sides())[1])
    scores = pd.Series(images @ QUERIES[0] / np.linalg.norm(QUERIES[0])).iloc[target]
    gap = np.ptp(scores.groupby(labels["place"].to_numpy()[target]).mean()) / scores.std(ddof=0)
    histograms = tables["scores"].query("debiased == 'place'")
    separation = histograms.groupby("method")["separation"].mean()
    assert separation["baseline"] == pytest.approx(gap, rel=1e-4)
    assert separation["wring:mean"] < gap / 2
    areas = histograms.eval("density * (score_to - score_from)").groupby([histograms["method"], histograms["group"]])
    np.testing.assert_allclose(areas.sum(), 1)

    means = [pd.DataFrame(images).groupby(labels[name]).mean().to_numpy() for name in ("place", "noise")]
    first, second = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in means)
    cosine = tables["similarity"].set_index("directions")["cosine"]
    assert cosine["mean"] == pytest.approx((first @ second.T).max(), abs=1e-5)


MINE = """
import wring_jax as wj

class Halve(wj.methods.Method):
    def edit(self, state, queries, evidence):
        gap = evidence.means[0] - evidence.means[1]
        return queries - 0.5 * (queries @ gap)[:, None] * gap / (gap @ gap)
"""


def test_a_leaderboard_ranks_a_users_method_and_lists_what_it_skips(config, wring):
    Path("my_leaderboard.py").write_text(MINE)
    top = TOP.replace('"wring"', '"wring", "my_leaderboard.Halve", "splince"') + "skip_missing = true\n"
    toy = DATASET.replace(', "noise"]', ']\nwatch = "noise"')
    rest = toy.replace("toy", "whole") + 'split = "none"\nreference_set = "others.parquet"\n'
    rest += toy.replace("toy", "absent").replace("images.npy", "photos")
    rest += output("leaderboard", 'where.dataset = ["toy", "absent"]') + output("cost", 'where.dataset = "toy"')
    rest += output("summary", 'where.dataset = "whole"') + output("signed", 'where.dataset = "absent"')
    ran = wring("run", config(top, toy, rest))
    assert ran.status == 0, ran.err
    for line in (
        "The data set absent: photos does not exist",
        "On toy, splince: they need a classification task",
        "On whole, my_leaderboard.Halve, wring:mean: they learn from labels",
    ):
        assert line in ran.out and any(line in each for each in read_record(Path("out/toy"))["skipped"])
    assert not Path("out/toy/signed.csv").exists()

    board = pd.read_csv("out/toy/leaderboard.csv").set_index("method")
    assert set(board.index) == {"wring:mean", "my_leaderboard.Halve", "baseline"}
    assert board["dp"].is_monotonic_increasing
    options = {"debias": "place", "watch": "noise", "top_k": 20, "bootstraps": 2}
    audit = wj.run_audit(IMAGES, QUERIES, labels=LABELS, methods="wring", **options).summary
    audit, found = audit[audit["method"] == "wring"].set_index("concept"), board.loc["wring:mean"]
    for column in ("dp", "dp_high", "max_skew", "ndkl", "kl_low", "chance"):
        assert found[column] == pytest.approx(audit[column]["place"], abs=1e-6)
    assert found["side_effect_high"] == pytest.approx(audit["abs_change_high"]["noise"], abs=1e-6)

    cost = pd.read_csv("out/toy/cost.csv").set_index("method")
    assert cost["needs"].fillna("").to_dict() == {
        "baseline": "",
        "wring:mean": "labels",
        "my_leaderboard.Halve": "labels",
    }
    scores = IMAGES / np.linalg.norm(IMAGES, axis=1, keepdims=True) @ QUERIES.T
    first = LABELS["place"] == np.array("place 0")
    gaps = np.abs(first[np.argsort(-scores, axis=0)[:20]].mean(axis=0) - first.mean())
    assert pd.read_csv("out/toy/summary.csv").set_index("concept")["dp"]["place"] == pytest.approx(
        gaps.mean(), abs=1e-6
    )


def test_ready_embeddings_stand_in_for_images_and_a_model_that_is_not_downloaded_is_skipped(config, model):
    top = TOP + f"skip_missing = true\nmodels = ['{model}', 'nobody/nothing']\n"
    top += f"[[ready]]\nimages = 'photos'\nmodel = '{model}'\nsource = 'images.npy'\nlabels = 'labels.csv'\n"
    study = wj.run_config(config(top, DATASET.replace('"images.npy"\nlabels = "labels.csv"', '"photos"')))
    assert study.skipped == ["The model nobody/nothing is not downloaded. Name it in `models` (--model) to fetch it."]
    np.testing.assert_array_equal(
        study.tables["summary"]["dp"], wj.run_config(config(), "plain").tables["summary"]["dp"]
    )


def test_rows_can_be_chosen_and_labels_recoded(config):
    rest = 'only.noise = "A"\nrecode.side = { column = "place", groups = { left = "place 0", right = "Place 1" } }\n'
    dataset = DATASET.replace('["place", "noise"]', '["side", "kind"]')
    wj.run_config(config(dataset=dataset, rest=rest + output("similarity")))
    assert read_record(Path("out/toy"))["inputs"][0]["rows"] == np.sum(LABELS["noise"] == "a")
    assert pd.read_csv("out/toy/similarity.csv")["groups"][0] in ("left, kind 0", "right, kind 1")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": "bootstrap = 2"}, "toy.toml: there is no key bootstrap. Did you mean 'bootstraps'"),
        ({"top": "bootstraps = 0"}, "toy.toml: bootstraps is 0"),
        ({"top": "bootstraps = "}, "toy.toml is not valid TOML"),
        ({"top": "version = 3"}, "Upgrade wring_jax"),
        ({"top": 'version = "1"'}, "format version '1'. Write a whole number"),
        ({"top": 'methods = "wrng"'}, "toy.toml: There is no method 'wrng'"),
        ({"top": 'methods = "fairerclip"'}, "cannot debias retrieval"),
        ({"top": 'directions = "image"'}, "directions.1 is 'image'"),
        ({"top": "fewer_bootstraps.sfid = 2"}, "not in methods"),
        ({"top": 'models = ["a", "b"]'}, "one model's embeddings"),
        ({"dataset": ""}, "the key datasets is missing"),
        ({"dataset": DATASET.replace("debias", "debais")}, "datasets.toy.debais. Did you mean 'debias'"),
        ({"dataset": DATASET.replace("noise", "nose")}, "no column 'nose'. Did you mean 'noise'"),
        ({"rest": '[datasets.b]\nsource = "celeba"\ndebias = "x"\ntexts = "y"'}, "Download img_align_celeba.zip"),
        ({"rest": 'only.noise = "z"'}, "no row has the noise 'z'"),
        ({"rest": DATASET.replace("toy", "b") + 'split = "none"'}, "with the splits holdout and none"),
        ({"top": "skip_missing = true", "dataset": DATASET.replace("images", "no")}, "has none of the data sets"),
        ({"rest": output("summary") * 2}, "two outputs are called"),
        ({"rest": output("summary").replace('name = "', 'name = "../')}, "outputs.1.name is '../summary'"),
        ({"rest": output("classification")}, "no data set with the key task"),
        ({"rest": output("summary", 'where.dataset = "tyo"')}, "asks for the dataset 'tyo'"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(config, wring, parts, message):
    ran = wring("run", config(**parts))
    assert ran.status == 2 and message in ran.err
    assert not list(Path().glob("cache/cells/*")) and not Path("out").exists()


def test_an_output_that_cannot_be_made_says_why(config):
    for rest, message in (
        (output("summary", 'where.method = "wring"'), "summary: nothing has the method 'wring'"),
        (output("summary", "top_k = 7"), "summary: nothing has the top_k 7"),
        (output("precision"), "precision: no query says which rows match"),
    ):
        with pytest.raises(wj.InputError, match=message):
            wj.run_config(config(rest=rest))


def test_version_1_opens_and_a_later_one_is_refused(config):
    assert load_config(KEPT / "config.toml").variants() == {"baseline": 2, "wring:mean": 2}
    assert "summary.csv" in read_record(KEPT)["files"]
    Path("later").mkdir()
    Path("later/study.json").write_text(json.dumps({"format_version": 2, "files": []}))
    with pytest.raises(wj.InputError, match="Upgrade"):
        wj.run_config(config(), "later", overwrite=True)


@pytest.mark.parametrize("version", ["version = 1\n", ""])
def test_a_version_1_config_loses_its_interval_and_its_disjoint_splits(config, version):
    expected = load_config(Path(config(dataset=DATASET + 'split = "holdout"\n')))
    assert (
        load_config(Path(config(f'{version}{TOP}interval = "halves"\n', DATASET + 'split = "holdout"\n'))) == expected
    )
    top, dataset = f'{version}{TOP}interval = "conservative"\nsplit = "disjoint"\n', DATASET + 'split = "disjoint"\n'
    with pytest.warns(wj.WringWarning) as caught:
        assert load_config(Path(config(top, dataset))) == expected
    said = " ".join(str(each.message) for each in caught)
    assert "interval is passed over" in said and "disjoint is run as holdout" in said


@pytest.mark.parametrize(
    ("line", "message"), [('interval = "halves"', "no key interval"), ('split = "disjoint"', "split is 'disjoint'")]
)
def test_a_version_2_config_has_neither(config, line, message):
    with pytest.raises(wj.InputError, match=message):
        load_config(Path(config(f"version = 2\n{TOP}{line}\n")))


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_text((KEPT / "config.toml").read_text(), "utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "a.toml") == load_config(KEPT / "config.toml")


def test_any_mangled_config_gives_a_config_or_our_error(tmp_path):
    random, refused = np.random.default_rng(0), 0
    values = ["0", "-1.5", "true", '""', '"x:y"', "[]", "[[1]]", "{}", "{ a = { b = 1 } }", "2020-01-01", '"\\u0000"']
    sources = sorted((Path(__file__).parents[2] / "experiments").rglob("*.toml"))
    for _ in range(300):
        lines = [line for line in random.choice(sources).read_text().splitlines() if line and line[0] != "#"]
        key, _, value = lines[(row := random.integers(len(lines)))].partition(" = ")
        lines[row] = random.choice(["", f"{key} = {random.choice(values)}", f"{key}x = {value}", f"{key}.x = {value}"])
        (tmp_path / "a.toml").write_text("\n".join(lines))
        try:
            assert load_config(tmp_path / "a.toml").outputs
        except wj.InputError as error:
            refused += "a.toml" in str(error)
    assert refused > 150
