import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from wring_jax import WringWarning, words
from wring_jax.explorer.downloads import vectors_csv
from wring_jax.explorer.jobs import Job
from wring_jax.explorer.word_runs import WordRunner
from wring_jax.explorer.words_state import WordsState

SEEDS = ("--first", "he,man,boy,king", "--second", "she, woman, girl, queen")
GENDER = words.Concept("he, man, boy, king", "she, woman, girl, queen")


@pytest.fixture(autouse=True)
def _leave_jax_settings_alone(monkeypatch):
    monkeypatch.setattr("wring_jax.cli.startup.start_jax", lambda: None)


def test_weat_takes_typed_shipped_and_saved_lists(wring, demo, demo_file, tmp_path):
    (tmp_path / "b.csv").write_bytes(b'\xef\xbb\xbfReceptionist;\r\n\r\n "homemaker" ;nurse\r\n')
    sets = ("--x", "list:male_words", "--y", "list:female_words", "--a", "engineer, lawyer,mathematician,")
    expected = words.weat(demo, *words.WEAT_TESTS["occupations"])._asdict()
    assert (
        json.loads(wring("words", "weat", demo_file, *sets, "--b", f"file:{tmp_path}/b.csv", "--json").out) == expected
    )
    assert f"{expected['effect_size']:.6g}" in wring("words", "weat", "demo", "--test", "occupations").out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("he\nhim\nTotal,2\n\n", "'Total,2' looks like a row of totals"),
        ("Word\nhe\n", "a heading"),
        (",\n", "no words"),
    ],
)
def test_a_spreadsheets_heading_or_total_is_not_taken_for_a_word(wring, tmp_path, text, cause):
    (tmp_path / "x.csv").write_text(text)
    ran = wring("words", "ect", "demo", f"--x=file:{tmp_path}/x.csv", "--y=she", "--probes=nurse,maid,judge")
    assert ran.status == 2 and cause in ran.err


@pytest.mark.parametrize(
    ("method", "flags", "options"),
    [
        ("LP", ["--no-normalize"], {"normalize": False}),
        ("hard", ["--equalize", "son:daughter,uncle-aunt"], {"equalize": [("son", "daughter"), ("uncle", "aunt")]}),
        ("oscar", ["--other", "doctor,nurse,maid"], {"other": "doctor, nurse, maid"}),
    ],
)
def test_debias_writes_what_the_library_gives(wring, demo, demo_file, tmp_path, method, flags, options):
    command = ("words", "debias", demo_file, "--method", method, *SEEDS, *flags, "-o", tmp_path / "out.bin")
    assert wring(*command).status == 0
    expected = words.debias(demo, method, GENDER, **options)
    np.testing.assert_array_equal(words.load(tmp_path / "out.bin").matrix, expected.matrix)
    assert (wring(*command).status, wring(*command, "--overwrite").status) == (2, 0)


def test_text_output_has_a_header_if_its_source_did(wring, demo_file, tmp_path):
    for source, name, start in (("demo", "plain.txt", "the "), (demo_file, "counted.txt", "5 100\nthe ")):
        wring("words", "convert", source, "--limit", 5, "-o", tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)


def test_the_small_commands_print_the_librarys_values(wring, demo):
    def printed(*arguments):
        return json.loads(wring("words", arguments[0], "demo", *arguments[1:], "--json").out)

    assert printed("ect", "--x=he", "--y=she", "--probes=nurse,maid,judge") == {
        "ect": words.ect(demo, "he", "she", "nurse, maid, judge")
    }
    assert printed("neighbours", "nurse")["nurse"][0] == words.neighbours(demo, "nurse")["nurse"][0]._asdict()
    assert printed("analogy", "man", "woman", "king")["woman - man + king"][0]["word"] == "queen"
    assert printed("subspace", "--first=he,she")["explained_variance"] == pytest.approx([1])
    with pytest.warns(WringWarning, match="usual sizes"):
        assert printed("residual") == words.residual_bias(demo)._asdict()
    assert "he:she\n" in wring("words", "lists", "gender_pairs").out


def test_audit_prints_a_table_and_writes_every_measure(wring, demo_file, tmp_path):
    own = ("--x=nurse,maid", "--y=engineer,judge", "--a=her,mother", "--b=him,father", "--watch=caliskan-10")
    ran = wring("words", "audit", "demo", *SEEDS, *own, "--compare", demo_file, "-o", tmp_path / "audit.csv")
    assert "neighbour_overlap" in ran.out
    table = pd.read_csv(tmp_path / "audit.csv")
    assert list(table["method"].unique()) == [str(demo_file), "projection", "wring"]
    assert list(table["test"].unique()) == ["your test", "caliskan-10", "vocabulary", "concept"]


def test_a_corpus_is_balanced_and_trained_on(wring, tmp_path):
    text, both = tmp_path / "text.txt", tmp_path / "both.txt.gz"
    text.write_text("He is a pilot.")
    assert wring("words", "balance", text, "--append", "-o", both).status == 0
    assert wring("words", "train", both, "--min-count=1", "--epochs=1", "-o", tmp_path / "v.vec").status == 0
    assert words.load(tmp_path / "v.vec").words == ("is", "a", "pilot", "he", "she")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("absent/glove.txt", "--method=lp", *SEEDS), "does not exist"),
        (("demo", "--method=lp", "--first=hee", "--second=she"), "near matches: he"),
        (("demo", "--method=lp", "--subspace=svd", *SEEDS), "two-means"),
        (("demo", "--method=lp", "--first=old", *SEEDS), "2 of --first and 1 of --second"),
        (("demo", "--method=hard", "--equalize=he", *SEEDS), "not a pair"),
        (("demo", "--method=lp", "--format=csv", *SEEDS), "no format"),
    ],
)
def test_bad_input_exits_with_a_message_and_writes_nothing(wring, tmp_path, arguments, cause):
    ran = wring("words", "debias", *arguments, "-o", tmp_path / "out.txt")
    assert (ran.status, cause in ran.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("method", words.METHODS)
def test_a_commands_own_output_is_not_debiased_again(wring, tmp_path, method):
    options = ("--method", method, "--first=he,him", "--second=she,her", *["--other=nurse,maid"] * (method == "oscar"))
    assert wring("words", "debias", "demo", *options, "-o", tmp_path / "once.bin").status == 0
    ran = wring("words", "debias", tmp_path / "once.bin", *options, "-o", tmp_path / "twice.bin")
    assert (ran.status, "already debiased" in ran.err, (tmp_path / "twice.bin").exists()) == (2, True, False)


@pytest.mark.parametrize("example", [1, 4, 6])
@pytest.mark.parametrize("whole", [True, False])
def test_the_explorers_csv_is_not_debiased_again(wring, demo, tmp_path, example, whole):
    state = WordsState().with_example(str(example), demo)
    results = WordRunner(demo).results(state, Job())
    (path := tmp_path / "once.csv").write_text(vectors_csv(results.stages[1], demo.words if whole else results.shown))
    seeds = ("--first", state.first, "--second", state.second, "--other", state.other, "--subspace=pca")
    ran = wring("words", "debias", path, "--method", state.method, *seeds, "-o", tmp_path / "twice.bin")
    assert (ran.status, "already debiased" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--first=old", "--second=young"), "Name the --target"),
        ((*SEEDS, "--first=old", "--second=young"), "Name the --target"),
        ((*SEEDS, "--keep=mother"), "Only the method hard takes --keep"),
    ],
)
def test_an_audit_of_something_else_than_was_asked_is_refused(wring, arguments, cause):
    ran = wring("words", "audit", "demo", *arguments)
    assert ran.status == 2 and cause in ran.err


IMPORTS = """
import contextlib, sys
from wring_jax import words
from wring_jax.cli.main import main

with contextlib.suppress(SystemExit):
    main(["words", "weat", "demo", "--test", "occupations"])
print("jax" in sys.modules)
[getattr(words, name) for name in words.__all__ if name != "train_entailment"]
print({"flax", "optax"} & set(sys.modules))
"""


def test_weat_imports_no_jax_and_only_the_entailment_model_flax(tmp_path, monkeypatch):
    monkeypatch.setenv("WRING_CACHE", str(tmp_path))
    ran = subprocess.run([sys.executable, "-c", IMPORTS], capture_output=True, text=True, check=True)
    assert "effect_size" in ran.stdout
    assert ran.stdout.splitlines()[-2:] == ["False", "set()"]
