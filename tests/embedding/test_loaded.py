"""A loaded model: its towers, their gradients, and what follows from changing their weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose
from PIL import Image

import wring_jax as wj
from tests.encoders.tiny import write_tiny_checkpoint

TEXTS = ["a cat", "two dogs"]


@pytest.fixture(scope="module", params=["clip", "siglip"])
def folder(request, tmp_path_factory):
    return write_tiny_checkpoint(tmp_path_factory.mktemp(request.param), family=request.param)


def scale(layer, factor):
    layer.kernel[...] = factor * layer.kernel[...]


def test_the_towers_give_what_embed_gives(folder, photos):
    model, paths = wj.load_model(folder), sorted(photos.iterdir())[:2]
    tokens, pixels = model.tokenize(TEXTS), model.preprocess(paths)
    expected = wj.embed(TEXTS, model=folder).embeddings
    assert_allclose(jax.jit(lambda t: model.text(t, model.text.embed(t)))(tokens), expected, atol=1e-5)
    assert_allclose(jax.jit(lambda p: model.image(p))(pixels), wj.embed(paths, model=folder).embeddings, atol=1e-5)
    with Image.open(paths[0]) as picture:
        for form in (picture, np.asarray(picture), str(paths[0])):
            assert np.array_equal(model.preprocess(form), pixels[:1])


def test_the_towers_are_arguments_of_a_vmap_that_lowers_for_accelerators(folder, photos):
    model, paths = wj.load_model(folder), sorted(photos.iterdir())[:2]
    towers, inputs = (model.text, model.image), (model.tokenize(TEXTS), model.preprocess(paths))

    def embedded(towers, inputs):
        return [tower(one[None])[0] for tower, one in zip(towers, inputs, strict=True)]

    program = jax.jit(jax.vmap(embedded, (None, 0)))
    expected = [wj.embed(source, model=folder).embeddings for source in (TEXTS, paths)]
    assert_allclose(program(towers, inputs), expected, atol=1e-5)
    jax.export.export(program, platforms=("cuda", "tpu"))(towers, inputs)


@pytest.mark.parametrize("side", ["text", "image"])
def test_a_gradient_matches_a_finite_difference(folder, side):
    model, rng = wj.load_model(folder), np.random.default_rng(0)
    tokens = model.tokenize(TEXTS)
    start = model.text.embed(tokens) if side == "text" else np.float32(rng.normal(size=(2, 3, 32, 32)))
    along, weights = np.float32(rng.normal(size=start.shape)), np.float32(rng.normal(size=(2, 16)))

    def loss(x):
        return jnp.sum(weights * (model.text(tokens, x) if side == "text" else model.image(x)))

    both, step = jax.jit(jax.value_and_grad(loss)), 1e-3
    slope = (both(start + step * along)[0] - both(start - step * along)[0]) / (2 * step)
    assert abs(slope) > 0.05
    assert np.sum(both(start)[1] * along) == pytest.approx(float(slope), rel=0.01, abs=0.003)


def test_changed_text_weights_take_effect_and_the_gallery_stays(model, photos, computed):
    gallery, before = wj.embed(photos, model=model), wj.embed(TEXTS, model=model)
    loaded = wj.load_model(model)
    computed.clear()
    assert wj.embed(TEXTS, model=loaded).revision == before.revision and not computed

    scale(loaded.text.text_projection, -2)
    for _ in range(2):
        after = wj.embed(TEXTS, model=loaded)
        assert_allclose(after.embeddings, -2 * before.embeddings, atol=1e-5)
    wj.embed(photos, model=loaded)
    assert computed == [2]
    worst = gallery.search(before[0], k=21)["row"].tolist()[::-1]
    assert gallery.search(after[0], k=21)["row"].tolist() == worst
    assert gallery.search(TEXTS[0], k=21, model=loaded)["row"].tolist() == worst
    with pytest.raises(wj.InputError, match="other weights"):
        after.search(TEXTS, k=1)
    assert_allclose(
        wj.embed("a new text", model=model).embeddings, -wj.embed("a new text", model=loaded).embeddings / 2, atol=1e-5
    )

    scale(loaded.text.text_projection, -0.5)
    assert wj.embed(TEXTS, model=loaded).revision == before.revision


def test_changed_image_weights_need_a_new_gallery(model, photos):
    gallery, loaded = wj.embed(photos, model=model), wj.load_model(model)
    nnx.jit(lambda tower: scale(tower.visual_projection, 1))(loaded.image)  # new arrays, with the old values
    gallery.search(TEXTS, model=loaded)
    scale(loaded.image.visual_projection, 2)
    with pytest.raises(wj.InputError, match="other weights"):
        gallery.search(TEXTS, model=loaded)
    again = wj.embed(photos, model=loaded)
    assert_allclose(again.embeddings, 2 * gallery.embeddings, atol=1e-5)
    scale(loaded.text.text_projection, 3)
    assert len(again.search(TEXTS, model=loaded)) == 20


def test_audits_and_debiasers_take_a_loaded_model(model, tmp_path):
    rows, labels = np.random.default_rng(0).normal(size=(60, 16)), {"gender": ["Female", "Male"] * 30}
    loaded = wj.load_model(model)
    scale(loaded.text.text_projection, -1)
    result = wj.run_audit(rows, TEXTS, labels=labels, debias="gender", methods=[], split="none", model=loaded)
    assert result.run["text_model"]["revision"].startswith("edited+")
    debiaser = wj.fit(rows, labels=labels, debias="gender", method="projection", model=loaded)
    expected = -debiaser.apply(wj.embed(TEXTS, model=model).embeddings)
    assert_allclose(debiaser.apply(TEXTS, model=loaded), expected, atol=1e-5)
    with pytest.raises(wj.InputError, match="changed weights"):
        debiaser.apply(TEXTS)
    with pytest.raises(wj.InputError, match="changed weights"):
        debiaser.export(tmp_path / "folded", format="checkpoint", edit_named=True, model=loaded)


def test_bad_arguments_are_named(model):
    loaded = wj.load_model(model)
    calls = {
        "name": lambda: wj.load_model(3),
        "texts": lambda: loaded.tokenize([1]),
        "pictures": lambda: loaded.preprocess(np.ones((8, 8, 3))),
        "tokens": lambda: loaded.text(TEXTS),
        "embeddings": lambda: loaded.text(loaded.tokenize(TEXTS), np.ones((2, 16))),
        "pixels": lambda: loaded.image(np.ones((1, 32, 32, 3))),
        "dtype": lambda: wj.embed(TEXTS, model=loaded, dtype="bfloat16"),
    }
    for name, call in calls.items():
        with pytest.raises(wj.InputError, match=f"`{name}`"):
            call()


def test_a_store_is_tokenized_by_its_texts_and_never_by_its_row_numbers(folder):
    model = wj.load_model(folder)
    assert np.array_equal(model.tokenize(wj.embed(TEXTS, model=folder)), model.tokenize(TEXTS))
    for bare in (wj.load_store(np.eye(3)), wj.load_store(np.eye(3))[1:]):
        with pytest.raises(wj.InputError, match="no texts"):
            model.tokenize(bare)
