"""Our towers against transformers on PyTorch, and against reference embeddings of the real SigLIP."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from flax import serialization, traverse_util
from PIL import Image

from tests.encoders.tiny import write_tiny_checkpoint
from wring_jax import InputError, WringWarning, embed
from wring_jax.encoders import DEFAULT_MODEL
from wring_jax.encoders.checkpoint import checkpoint_at_hand, find_checkpoint
from wring_jax.encoders.loading import load_encoder
from wring_jax.encoders.weights import torch_tensors

TEXTS = ["a cat", "A T-shirt, 3/4 <long>", "zebra " * 30]
IMAGES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), "uint8")) for size in [(50, 81), (97, 40)]
]

pytestmark = pytest.mark.filterwarnings("ignore:1 text is longer")


def assert_same(ours, theirs):
    assert ours.dtype == np.float32
    cosines = np.sum(ours * theirs, axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    assert cosines.min() > 0.9999
    # The cosine alone would miss a wrong length, or the wrong form of GELU.
    assert np.abs(ours - theirs).max() < 2e-5 * np.abs(theirs).max()


def peer_embeddings(model, folder, tokenizer=None):
    torch = pytest.importorskip("torch")
    import transformers

    prefix = {"clip": "CLIP", "siglip": "Siglip"}[model.config.model_type]
    tokenizer = getattr(transformers, tokenizer or f"{prefix}Tokenizer").from_pretrained(folder)
    processor = getattr(transformers, f"{prefix}ImageProcessorPil").from_pretrained(folder)
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
    with torch.inference_mode():
        images = model.eval().get_image_features(**processor(IMAGES, return_tensors="pt"))
        texts = model.get_text_features(tokens["input_ids"])
    return images.pooler_output.numpy(), texts.pooler_output.numpy()


def write_msgpack(model, folder):
    """The layout of transformers 4's Flax models, decided by each module's class."""
    from torch import nn

    flat = {}
    for path, module in model.named_modules():
        for leaf, tensor in module.named_parameters(recurse=False):
            name, array = leaf, tensor.detach().numpy()
            if leaf == "weight":
                name = {nn.LayerNorm: "scale", nn.Embedding: "embedding"}.get(type(module), "kernel")
                if name == "kernel":
                    array = array.T if isinstance(module, nn.Linear) else array.transpose(2, 3, 1, 0)
            flat[f"{path}.{name}".lstrip(".")] = array
    tree = traverse_util.unflatten_dict(flat, sep=".")
    (folder / "flax_model.msgpack").write_bytes(serialization.msgpack_serialize(tree, in_place=True))


@pytest.mark.parametrize(
    ("size", "activation", "end_rule", "weights"),
    [
        ("tiny", "quick_gelu", "end token", "safetensors"),
        ("tiny", "gelu", "legacy", "msgpack"),
        ("tiny", "gelu", "legacy", "shards"),
        ("B/32", "quick_gelu", "legacy", "msgpack"),
    ],
)
@pytest.mark.slow
def test_clip_matches_pytorch(tmp_path, size, activation, end_rule, weights):
    torch = pytest.importorskip("torch")
    from transformers import CLIPConfig, CLIPModel

    folder = write_tiny_checkpoint(tmp_path / "clip", layers=2)
    (folder / "model.safetensors").unlink()
    settings = json.loads((folder / "config.json").read_text())
    end = settings["text_config"]["eos_token_id"]
    if end_rule == "end token":  # Make the start token the largest id, so that the two rules disagree.
        end -= 1
        vocabulary = json.loads((folder / "vocab.json").read_text()) | {
            "<|endoftext|>": end,
            "<|startoftext|>": end + 1,
        }
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
    if size == "B/32":  # These are transformers' defaults.
        settings = {"model_type": "clip", "text_config": {}, "vision_config": {}}
        (folder / "preprocessor_config.json").write_text('{"size": 224, "crop_size": 224, "resample": 3}')
    settings["text_config"] |= {"hidden_act": activation, "eos_token_id": 2 if end_rule == "legacy" else end}
    settings["vision_config"] |= {"hidden_act": activation}
    (folder / "config.json").write_text(json.dumps(settings))

    with torch.device("meta"):
        model = CLIPModel(CLIPConfig.from_pretrained(folder))
    model.to_empty(device="cpu")
    torch.manual_seed(0)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            centre = "norm" in name and name.endswith("weight")
            reach = 0.2 if tensor.ndim < 2 else 2 * tensor[0].numel() ** -0.5
            tensor.uniform_(centre - reach, centre + reach)
        for positions in model.buffers():
            positions.copy_(torch.arange(positions.numel()))
    if weights == "msgpack":
        write_msgpack(model, folder)
    else:
        model.save_pretrained(folder, max_shard_size="20KB" if weights == "shards" else "5GB")

    encoder = load_encoder(folder)
    assert (len(encoder.checkpoint.weights) > 1) == (weights == "shards")
    images, texts = peer_embeddings(model, folder)
    assert_same(encoder.images(IMAGES), images)
    assert_same(encoder.texts(TEXTS), texts)
    if size == "tiny":  # An exported checkpoint is written from these.
        tensors = torch_tensors(encoder.checkpoint)
        assert all(np.array_equal(tensors[name], tensor) for name, tensor in model.state_dict().items())
    shutil.rmtree(folder)


@pytest.mark.slow
def test_tiny_siglip_matches_pytorch(tmp_path):
    pytest.importorskip("torch")
    from transformers import SiglipModel

    folder = write_tiny_checkpoint(tmp_path, family="siglip", layers=2)
    images, texts = peer_embeddings(SiglipModel.from_pretrained(folder), folder)
    assert_same(load_encoder(folder).images(IMAGES), images)
    assert_same(load_encoder(folder).texts(TEXTS), texts)


def downloaded(name):
    try:
        return find_checkpoint(name).folder
    except InputError:
        pytest.skip(f"{name} cannot be downloaded")


@pytest.mark.slow
def test_siglip2_matches_pytorch():
    """The weights are 1.5 GB, so they are used where they are at hand, and not fetched."""
    pytest.importorskip("torch")
    from transformers import SiglipModel

    if (checkpoint := checkpoint_at_hand("google/siglip2-base-patch16-224")) is None:
        pytest.skip("google/siglip2-base-patch16-224 is not in the Hugging Face cache")
    images, texts = peer_embeddings(
        SiglipModel.from_pretrained(checkpoint.folder), checkpoint.folder, "Siglip2Tokenizer"
    )
    assert_same(load_encoder(checkpoint.name).images(IMAGES), images)
    assert_same(load_encoder(checkpoint.name).texts(TEXTS), texts)


@pytest.mark.slow
def test_minilm_matches_sentence_transformers():
    peer = pytest.importorskip("sentence_transformers")
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [*TEXTS, "zebra " * 300]
    model = peer.SentenceTransformer(str(downloaded(name)))
    with pytest.warns(WringWarning, match="1 text is longer than the model's 256 tokens"):
        assert_same(embed(texts, model=name).embeddings, model.encode(texts))
    assert_same(embed({"text": TEXTS}, model=name, text_column="text").embeddings, model.encode(TEXTS))
    assert_same(embed(TEXTS, model=model).embeddings, model.encode(TEXTS))


@pytest.mark.slow
def test_siglip_matches_the_reference_embeddings(shared):
    downloaded(DEFAULT_MODEL)
    data, encoder = shared / "data", load_encoder()
    faces = pd.read_csv(data / "fairface/fairface_label_val.csv", nrows=2)["file"]
    products = pd.read_csv(data / "fashion/styles.csv", usecols=["id"], nrows=2)["id"]
    files = [data / "fairface" / file for file in faces] + [data / f"fashion/images/{item}.jpg" for item in products]
    expected = np.concatenate([np.load(data / name / "siglip-images.npy")[:2] for name in ("fairface", "fashion")])
    assert_same(encoder.images([Image.open(file) for file in files]), expected)

    sets = [data / "queries" / name for name in ("people", "fashion")]
    texts = [text for name in sets for text in name.with_suffix(".txt").read_text().splitlines()[-4:]]
    assert_same(encoder.texts(texts), np.concatenate([np.load(name.with_suffix(".npy"))[-4:] for name in sets]))
