"""Text models other than CLIP and SigLIP, tables of texts, and sources that must not be taken for text."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from wring_jax import InputError, WringWarning, embed, load_store
from wring_jax.data.text.queries import one_or_many
from wring_jax.embedding.inputs import as_gallery, as_queries, model_of, text_model_record, with_model_of

TEXTS = ["she is a nurse", "he is a pilot", "they cook"]


def letters(texts):
    return [[text.count(letter) + 1.0 for letter in "aehs"] for text in texts]


def test_a_function_embeds_a_column_of_text_and_its_queries(tmp_path):
    (tmp_path / "t.csv").write_text(f"Passage,who\n{TEXTS[0]},f\n,x\n{TEXTS[1]},m\n")
    with pytest.warns(WringWarning, match="t.csv: 1 rows have no 'Passage'"):
        gallery = as_gallery(tmp_path / "t.csv", {"extra": [1, 2, 3]}, model=letters, text_column="passage")
    assert (gallery.ids.tolist(), gallery.embeddings.tolist()) == (TEXTS[:2], letters(TEXTS[:2]))
    assert gallery.labels[["who", "extra"]].to_numpy().tolist() == [["f", 1], ["m", 3]]
    assert as_queries("they cook", gallery, model=letters).embeddings.tolist() == letters(["they cook"])
    assert text_model_record(gallery, letters) == {"name": "python:letters", "revision": None}
    with pytest.raises(InputError, match="Pass that function as model="):
        as_queries(TEXTS, gallery)
    table = pd.DataFrame({"id": [7, 8, 9], "text": TEXTS})
    assert embed(table, model=letters, text_column="text", limit=2).ids.tolist() == ["7", "8"]


def test_a_functions_results_are_never_cached():
    first, second = (embed(TEXTS, model=lambda texts, n=n: np.full((len(texts), 2), n)) for n in (1, 2))
    assert (first.embeddings[0, 0], second.embeddings[0, 0]) == (1, 2)


@pytest.mark.parametrize(
    ("result", "cause"), [([1.0, 2, 3], "shape"), ({"a": 1}, "not an array"), (np.full((3, 2), np.nan), "NaN")]
)
def test_a_function_that_gives_no_embeddings_is_refused(result, cause):
    with pytest.raises(InputError, match=cause):
        embed(TEXTS, model=lambda _: result)


def test_the_queries_model_stands_for_a_gallery_that_names_none():
    bare = load_store(np.eye(2))
    named = with_model_of(bare, replace(bare, model="someone/clip"))
    assert model_of(named, None) == model_of(with_model_of(named, bare), None) == "someone/clip"


def test_a_list_of_image_paths_is_embedded_as_images_and_never_as_text(photos, model):
    paths = [photos / "03.png", str(photos / "01.png")]
    listed = embed(paths, {"file": ["01.png", "03.png"], "g": ["one", "three"]}, model=model)
    np.testing.assert_allclose(listed.embeddings, embed(photos, model=model, limit=4).embeddings[[3, 1]], atol=1e-5)
    assert (listed.kind, listed.labels["g"].tolist()) == ("images", ["three", "one"])
    (photos / "list.txt").write_text("a/1.jpg\na/2.jpg\n")
    for source, cause in [
        (["absent.jpg"], "do not exist"),
        ([paths[1], *TEXTS], "paths of images"),
        (photos / "list.txt", "paths of images"),
        ({"a cat": [1.0, 2.0]}, "A dict is not embedded"),
    ]:
        with pytest.raises(InputError, match=cause):
            embed(source, model=model)
    with pytest.raises(InputError, match="embeds text alone"):
        embed(paths, model=letters)
    assert embed(["how to open a .png"], model=letters).kind == "text"


def test_a_string_is_one_query_unless_it_looks_like_a_file():
    for text in ("a woman doctor", "doctor", "a photo of St. John.", "a nurse and/or a doctor", "long " * 99):
        assert one_or_many(text) == [text]
    for name in ("queries:people", "absent.txt", "my queries.npy", "data/my queries", "my photo.jpg", "."):
        assert one_or_many(name) == name
