import json

import numpy as np
import pytest
from flax import nnx

from wring_jax import InputError, WringWarning, words
from wring_jax.words import entailment
from wring_jax.words.io.snli import LABELS

ROWS = [('A man says "hi', "He speaks.", "entailment"), ("A dog runs.", "A cat sleeps.", "contradiction")]
NAMES = ("sentence1", "sentence2", "gold_label")


@pytest.mark.slow
def test_the_model_learns_a_planted_rule_for_words_that_it_never_saw():
    """The label depends on whether the hypothesis repeats the premise's noun, and on a "not"."""
    rng = np.random.default_rng(0)
    nouns = [f"n{number}" for number in range(300)]
    vectors = words.WordVectors([*nouns, "a", "not"], rng.normal(size=(302, 16)))

    def rows(pool, count):
        forms = {"entailment": "a {0}", "neutral": "a {1}", "contradiction": "not a {0}"}
        drawn = [(rng.choice(pool, 2, replace=False), rng.choice(list(forms))) for _ in range(count)]
        return [(f"A {pair[0]} unknown.", forms[label].format(*pair), label) for pair, label in drawn]

    model, test = words.train_entailment(vectors, rows(nouns[:250], 2000), width=16, epochs=8), rows(nouns[250:], 200)
    found = model(test)
    assert np.mean(np.array(LABELS)[found.argmax(axis=1)] == [row[2] for row in test]) > 0.95
    np.testing.assert_allclose(model(test[7:8]), found[7:8], atol=1e-6)
    probe = words.nli_probe(model, [row[:2] for row in test if row[2] == "neutral"], sample=50, progress=False)
    assert probe.scores()["fraction_neutral"].value > 0.9
    with pytest.raises(InputError, match="No word of the sentences"):
        words.train_entailment(vectors, [("un chien", "un chat", "neutral")])


@pytest.mark.parametrize("name", ["snli.jsonl", "snli.txt"])
def test_snlis_own_layouts_are_read(tmp_path, name):
    rows = [*ROWS, ("No one agreed.", "On this.", "-")]
    if name.endswith("jsonl"):
        lines = [json.dumps(dict(zip(NAMES, row, strict=True)) | {"annotator_labels": ["neutral"]}) for row in rows]
    else:
        lines = ["\t".join([label, "( parse )", first, second, ""]) for first, second, label in [NAMES, *rows]]
    (tmp_path / name).write_text("\n".join(lines))
    with pytest.warns(WringWarning, match="1 of 3 pairs"):
        assert words.read_snli(tmp_path / name) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "no labelled pairs"), ("a\tb\n1\t2", "cannot be read"), ("\t".join(NAMES) + "\na\tb\t0", "'0' is not")],
)
def test_a_bad_file_of_pairs_is_refused(tmp_path, text, cause):
    (tmp_path / "pairs.tsv").write_text(text)
    with pytest.raises(InputError, match=cause):
        words.read_snli(tmp_path / "pairs.tsv")


def test_every_product_of_a_training_step_is_at_the_highest_precision():
    graph, weights = nnx.split(entailment._Network(4, 8, nnx.Rngs(0)))
    state, batch = (weights, entailment._adam.init(weights)), (*np.ones((2, 2, 3), np.int32), np.zeros(2, np.int32))
    program = entailment._step.lower(graph, state, np.ones((5, 4), np.float32), batch, 0.1).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert len(products) > 10 and all("precision = [HIGHEST, HIGHEST]" in line for line in products)
