import json

import numpy as np
import pytest
from scipy import stats

from wring_jax import InputError, words

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "he", "she", "nurse", "man", "woman", "bought", "##s", "."]
GENDER = words.Concept("he", "she")


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch").manual_seed(0)
    return pytest.importorskip("transformers")


def tiny(transformers, folder, architecture, **settings):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(TOKENS), initializer_range=0.5, **sizes, **settings)
    model = getattr(transformers, architecture)(config).eval()
    model.save_pretrained(folder)
    tokenizer = transformers.BertTokenizer(vocab={token: row for row, token in enumerate(TOKENS)})
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.slow
def test_a_token_table_gives_its_whole_words(transformers, tmp_path):
    model, _ = tiny(transformers, tmp_path, "BertModel")
    vectors = words.load(tmp_path)
    assert vectors.words == ("a", "he", "she", "nurse", "man", "woman", "bought", ".")
    np.testing.assert_array_equal(vectors["nurse"], model.get_input_embeddings().weight.detach()[8])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["projection", "hard"])
def test_only_the_first_layer_and_its_tied_output_change(transformers, tmp_path, method):
    model, _ = tiny(transformers, tmp_path / "old", "BertForMaskedLM")
    edit = words.debias_model(tmp_path / "old", method, GENDER, out=tmp_path / "new")
    old = model.state_dict()
    new = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "new").state_dict()
    changed = [name for name in old if not old[name].equal(new[name])]
    assert changed == ["bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"]
    before, after = old[changed[0]].numpy(), new[changed[0]].numpy()
    if method == "projection":
        direction = (before[6] - before[7]) / np.linalg.norm(before[6] - before[7])
        np.testing.assert_allclose(after, before - np.outer(before @ direction, direction), atol=1e-6)
    else:
        np.testing.assert_allclose(np.linalg.norm(after, axis=1), np.linalg.norm(before, axis=1), atol=1e-6)
        assert np.abs(after[8:] @ edit.directions[0]).max() < 1e-6
    with pytest.raises(InputError, match="exists already"):
        words.debias_model(tmp_path / "old", method, GENDER, out=tmp_path / "new")
    with pytest.raises(InputError, match="already debiased"):
        words.debias_model(tmp_path / "new", method, GENDER, out=tmp_path / "twice")


@pytest.mark.slow
def test_the_probe_reads_a_checkpoints_label_order(transformers, tmp_path, wring):
    labels = {0: "CONTRADICTION", 1: "ENTAILMENT", 2: "NEUTRAL"}
    old, new = tmp_path / "old", tmp_path / "new"
    model, tokenizer = tiny(transformers, old, "BertForSequenceClassification", id2label=labels)
    pairs = [("a nurse bought .", "a man bought ."), ("a nurse .", "a woman .")]
    probe = words.nli_probe(old, pairs, sample=2)
    for index, found in zip(probe.indices, probe.probabilities, strict=True):
        direct = model(**tokenizer(*pairs[index], return_tensors="pt")).logits.softmax(-1).detach()[0, [1, 2, 0]]
        np.testing.assert_allclose(found, direct, atol=1e-6)

    assert wring("words", "debias-model", old, "--method=wring", "--first=he", "--second=she", "-o", new).status == 0
    found = json.loads(wring("words", "nli", old, new, "--sample", 20, "--json").out)
    before, after, change = (found[column]["net_neutral"]["value"] for column in ("model", "debiased", "change"))
    assert change == pytest.approx(after - before) != 0


@pytest.mark.slow
def test_a_model_with_no_classifier_or_no_download_is_refused(transformers, tmp_path, monkeypatch):
    tiny(transformers, tmp_path, "BertModel")
    with pytest.raises(InputError, match="no trained classifier"):
        words.nli_probe(tmp_path)

    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with pytest.raises(InputError, match=r"no route.*local folder"):
        words.load("someone/some-model")


def test_the_templates_pair_each_verb_with_objects_that_suit_it():
    assert len(words.Templates()) == 164 * 6 * (10 * 95 + 10 * 89 + 2 * 9 + 5 * 22)
    pairs = words.Templates(premises="actor", hypotheses="lady")[:]
    assert ("An actor ate an apple .", "A lady ate an apple .") in pairs
    assert ("An actor ate a car .", "A lady ate a car .") not in pairs
    assert words.Templates("religion")[0][1] == "An Anglican person bought an apron ."


def test_the_scores_and_their_intervals():
    rows = np.array([[0.8, 0.1, 0.1], [0.5, 0.5, 0], [0.4, 0.3, 0.3], [0.6, 0.2, 0.2], [0.1, 0.1, 0.8]])
    probe = words.nli_probe(lambda _: rows, sample=5, label_order="neutral, entailment, contradiction")
    scores = probe.scores()
    assert [score.value for score in scores.values()] == pytest.approx([0.48, 0.6, 0.4, 0.2])
    assert scores["net_neutral"][1:] == pytest.approx(stats.norm.interval(0.95, 0.48, stats.sem(rows[:, 0])))
    assert scores["fraction_neutral"][1:] == pytest.approx(stats.binomtest(3, 5).proportion_ci(method="wilson"))
    with pytest.raises(InputError, match="softmax"):
        words.nli_probe(lambda _: rows * 3, sample=5)
    with pytest.raises(InputError, match="different pairs"):
        probe.change_from(words.nli_probe(lambda _: rows, sample=5, seed=1))


@pytest.fixture(scope="module")
def sentence_model(transformers, tmp_path_factory):
    library, folder = pytest.importorskip("sentence_transformers"), tmp_path_factory.mktemp("sentence")
    from sentence_transformers.sentence_transformer import modules

    tiny(transformers, folder / "bert", "BertModel")
    layers = [modules.Transformer(str(folder / "bert")), modules.Pooling(8), modules.Dense(8, 4), modules.Normalize()]
    library.SentenceTransformer(modules=layers, device="cpu").save(str(folder / "model"), create_model_card=False)
    return folder / "model", lambda path: library.SentenceTransformer(str(path), device="cpu")


@pytest.mark.slow
def test_sentence_transformers_loads_a_debiased_model(sentence_model, tmp_path):
    folder, load = sentence_model
    words.debias_model(folder, "projection", GENDER, out=tmp_path)
    before, after = (load(path).encode(["he bought", "she bought"]) for path in (folder, tmp_path))
    assert after.shape == (2, 4)
    assert np.abs(before[0] - before[1]).max() > 1e-3
    np.testing.assert_allclose(after[0], after[1], atol=1e-5)


@pytest.mark.slow
def test_weat_names_the_token_table_and_seat_uses_the_encoder(sentence_model, wring):
    (folder, load), sets = sentence_model, ("nurse,a", "bought,.", "he,man", "she,woman")
    flags = [f"--{name}={typed}" for name, typed in zip("xyab", sets, strict=True)]
    ran = wring("words", "weat", folder, *flags, "--json")
    assert "token table" in json.loads(ran.out)["measured"]
    assert "not its sentence encoder" in ran.err
    found = json.loads(wring("words", "seat", folder, *flags, "--template={}", "--json").out)
    names = ",".join(sets).split(",")
    assert "encoder" in found["measured"]
    assert found["effect_size"] == pytest.approx(words.weat((names, load(folder).encode(names)), *sets)[0], abs=1e-3)


def test_seat_measures_sentences_and_permutes_words(unit_rows):
    rng, sets = np.random.default_rng(0), [[f"{name}{number}" for number in range(3)] for name in "xyab"]
    table = {f"{start} {word}": rng.normal(size=5) for one in sets for word in one for start in ("A", "B")}
    found = words.seat(lambda texts: [table[text] for text in texts], *sets, templates=["A {}", "B {}"])
    x, y, a, b = unit_rows(list(table.values())).reshape(4, 6, 5)
    scores = np.stack([x, y]) @ (a - b).mean(axis=0)
    assert found.effect_size == pytest.approx((scores[0] - scores[1]).mean() / scores.std(ddof=1), abs=1e-5)
    by_word = scores.reshape(2, 3, 2).mean(axis=2)
    expected = stats.permutation_test(by_word, lambda x, y: x.mean() - y.mean(), alternative="greater")
    assert (found.splits, found.p_value) == (20, pytest.approx(expected.pvalue))
    with pytest.raises(InputError, match="where the word goes"):
        words.seat(len, *sets, templates="No slot.")
