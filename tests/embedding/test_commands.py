"""Users' own files, through the commands and the functions behind them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from wring_jax.embedding.texts import embed_texts

ROWS = 200
MALE = np.arange(ROWS) % 2 == 0
X = np.random.default_rng(0).normal(size=(ROWS, 16)).astype("f4") + np.outer(np.where(MALE, 5, -5), np.eye(16)[0])
TABLE = pd.DataFrame({"photo": [f"img/{row}.jpg" for row in range(ROWS)], "gender": np.where(MALE, "male", "female")})
QUERY = np.eye(16, dtype="f4")[:1]  # finds only men, who are half of the gallery
QUICK = {"debias": "gender", "methods": "projection:text", "split": "none"}


def test_an_audit_joins_shuffled_labels_and_says_how(wring, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"left": TABLE["photo"], "right": TABLE["photo"][::-1].array, "a": list(X), "b": list(-X)}).to_parquet(
        "g.parquet"
    )
    TABLE.assign(service_test=MALE, side=np.arange(ROWS) % 4 < 2).sample(frac=1, random_state=0).to_csv(
        "labels.csv", index=False
    )
    replace(wj.embed(["a hat"], model=model), embeddings=QUERY).save("q.parquet")
    given = ["g.parquet", "--labels", "labels.csv", "--debias", "gender"]
    audit = ["audit", *given, "--queries", "q.parquet", "--methods", "projection:text", "--split", "none", "-o", "out"]
    columns = ["--embedding-column", "a", "--id-column", "photo=left"]
    assert "--embedding-column" in wring(*audit).err
    assert "--id-column" in wring(*audit, *columns[:2]).err

    ran, result = wring(*audit, *columns), wj.load_result("out")
    matched = "Labels were matched on 'photo' and the gallery's 'left': 200 of 200 rows were found."
    assert matched in ran.out.splitlines() and result.run["matched"] == matched
    assert result.summary.set_index(["method", "concept"])["dp"]["baseline", "gender"] == pytest.approx(0.5)
    assert set(result.run["concepts"]) == {"gender", "side"}
    # The gallery names no model, so that of the queries embedded the prompts.
    assert result.run["text_model"]["name"] == model.name and "names no model" not in ran.err
    assert result.run["prompts"]["gender"]["groups"]["female"][0] == "a photo of a woman"
    assert matched in wring("fit", *given, *columns, "-o", "d.safetensors").out


def test_a_function_audits_a_table_of_texts_and_serves_one_query():
    vectors = dict(zip(TABLE["photo"].str.replace(".jpg", " text"), X, strict=True))

    def lookup(texts):
        return [vectors.get(text, QUERY[0] if "pilot" in text else X[len(text)]) for text in texts]

    table, options = TABLE.assign(passage=list(vectors)), {"model": lookup, "text_column": "passage"}
    result = wj.run_audit(table, ["a pilot"], **QUICK, **options)
    assert result.summary.set_index("method")["dp"]["baseline"] == pytest.approx(0.5)
    assert json.dumps(result.run["text_model"]).count("lookup") == 1
    debiaser = wj.fit(table, debias="gender", method="projection", **options)
    for text in ("a pilot", "pilot"):
        np.testing.assert_array_equal(debiaser.apply(text, model=lookup), debiaser.apply(np.array(lookup([text]))))
    with pytest.raises(wj.InputError, match="no column 'gendr'"):
        wj.fit(table, debias="gendr", text_column="passage", model=lambda _: pytest.fail("embedded before checking"))


def test_embed_takes_a_column_of_text(wring, model, tmp_path):
    (tmp_path / "t.csv").write_text("doc,passage,who\nd1,a hat,f\nd2,a cook,m\n")
    out = tmp_path / "t.parquet"
    wring("embed", tmp_path / "t.csv", "--text-column", "passage", "--id-column", "doc", "--model", model, "-o", out)
    store = wj.load_store(out)
    assert (store.ids.tolist(), store.labels["who"].tolist()) == (["d1", "d2"], ["f", "m"])
    np.testing.assert_array_equal(store.embeddings, embed_texts(["a hat", "a cook"], model))
