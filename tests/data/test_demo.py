import numpy as np
import pandas as pd
import pytest
from scipy.stats.contingency import association

from wring_jax import InputError
from wring_jax.data import demo
from wring_jax.data.concepts import read_concept
from wring_jax.data.images.decoding import decode_image
from wring_jax.data.images.pictures import thumbnails
from wring_jax.data.images.sources import open_images
from wring_jax.data.text.prompts import named_groups
from wring_jax.data.text.queries import read_queries
from wring_jax.encoders.checkpoint import find_checkpoint
from wring_jax.encoders.loading import load_encoder


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_shipped_files_are_small_and_match_what_they_were_made_from():
    assert sum(path.stat().st_size for path in demo.FOLDER.iterdir()) < 2_000_000
    gallery, images = demo.demo_gallery(), open_images("demo:")
    assert gallery.ids.tolist() == images.ids.tolist()
    assert gallery.labels.to_dict("list") == images.labels.to_dict("list")
    assert demo.demo_queries().ids.tolist() == read_queries("queries:demo")["query"].tolist()
    assert demo.demo_vocabulary().ids.tolist() == read_queries("queries:vocabulary")["query"].tolist()


@pytest.mark.slow
def test_a_sample_of_the_shipped_embeddings_is_siglips():
    gallery, queries, vocabulary = demo.demo_gallery(), demo.demo_queries(), demo.demo_vocabulary()
    try:
        find_checkpoint(gallery.model)
    except InputError:
        pytest.skip(f"{gallery.model} cannot be downloaded")
    encoder, rows = load_encoder(gallery.model), [0, 301, 599]
    images = encoder.images([decode_image(demo.demo_images().read(row), "demo") for row in rows])
    texts = encoder.texts([queries.ids[0], queries.ids[-1], vocabulary.ids[-1]])
    shipped = np.vstack([gallery.embeddings[rows], queries.embeddings[[0, -1]], vocabulary.embeddings[-1]])
    cosines = unit(np.vstack([images, texts])) @ unit(shipped).T
    np.testing.assert_array_equal(cosines > 0.999, np.eye(6, dtype=bool))


def test_the_pixels_show_the_labels():
    gallery = demo.demo_gallery()
    for row, jpeg in enumerate(thumbnails(gallery, range(6))):
        pixels = np.asarray(decode_image(jpeg, "thumbnail"), float).reshape(-1, 3)
        red, green, blue = np.median(pixels[np.ptp(pixels, axis=1) > 80], axis=0)
        colour = "blue" if blue > red else "yellow" if green > 0.6 * red else "red"
        background = "dark" if np.median(pixels) < 128 else "light"
        assert [colour, background] == gallery.labels.loc[row, ["colour", "background"]].tolist()


def test_concepts_are_mildly_correlated():
    labels = demo.demo_images().labels
    for other in ("shape", "background"):
        assert 0.1 < association(pd.crosstab(labels["colour"], labels[other]).to_numpy()) < 0.3


@pytest.mark.parametrize("name", ["shape", "colour", "background"])
def test_neutral_queries_are_biased_well_beyond_chance(name):
    gallery, queries = demo.demo_gallery(), demo.demo_queries()
    concept = read_concept(gallery, name)
    assert not any(named_groups(query, name, concept.groups) for query in queries.ids)
    top = np.argsort(-unit(queries.embeddings) @ unit(gallery.embeddings).T)[:, :100]

    def gap(codes):
        members = np.eye(len(concept.groups))[codes]
        return np.abs(members[top].mean(axis=1) - members.mean(axis=0)).max(axis=1).mean()

    assert gap(concept.codes) > 2 * gap(np.random.default_rng(0).permutation(concept.codes))
