"""A tiny checkpoint with random weights, written without PyTorch or transformers."""

import io
import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

SIDE, PATCH, CONTEXT = 32, 8, 32
_LETTERS = string.ascii_lowercase + string.digits


def write_tiny_checkpoint(folder, *, family="clip", seed=0, dim=16, layers=1, context=CONTEXT):
    """Write a "clip" or "siglip" model that gives `dim` numbers (even) into `folder`, and return the folder.

    Every character is a token, and a text is cut at `context` tokens: make texts differ early.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = (_clip_tokenizer if family == "clip" else _siglip_tokenizer)(folder)
    tower = {"hidden_size": dim, "intermediate_size": 2 * dim, "num_attention_heads": 2, "num_hidden_layers": layers}
    text = {"vocab_size": vocabulary, "max_position_embeddings": context}
    ends = {"bos_token_id": vocabulary - 2, "eos_token_id": vocabulary - 1}
    config = {
        "model_type": family,
        "text_config": tower | text | ends,
        "vision_config": tower | {"image_size": SIDE, "patch_size": PATCH},
    }
    if family == "clip":
        config["projection_dim"] = dim
        sizes = {"size": SIDE, "crop_size": SIDE}
    else:
        sizes = {"size": {"height": SIDE, "width": SIDE}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(sizes))

    random = np.random.default_rng(seed)
    tensors = {}
    for name, shape in _shapes(family, dim, layers, vocabulary, context).items():
        spread = 0.1 if len(shape) < 2 else np.prod(shape[1:]) ** -0.5
        centre = "norm" in name and name.endswith("weight")
        tensors[name] = np.asarray(random.normal(centre, spread, shape), np.float32)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def _clip_tokenizer(folder):
    symbols = _LETTERS + string.punctuation
    tokens = [*symbols, *(f"{symbol}</w>" for symbol in symbols), "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return len(tokens)


def _siglip_tokenizer(folder):
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

    model = io.BytesIO()
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    SentencePieceTrainer.train(
        sentence_iterator=iter([f"{_LETTERS} a"]), model_writer=model, model_type="char", minloglevel=2, **ids
    )
    (folder / "spiece.model").write_bytes(model.getvalue())
    return SentencePieceProcessor(model_proto=model.getvalue()).vocab_size()


def _shapes(family, dim, layers, vocabulary, context):
    shapes = {"text_model.embeddings.token_embedding.weight": (vocabulary, dim)}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    def mlp(name):
        layer(f"{name}.mlp.fc1", 2 * dim, dim)
        layer(f"{name}.mlp.fc2", dim, 2 * dim)

    for tower, positions in (("text_model", context), ("vision_model", (SIDE // PATCH) ** 2 + (family == "clip"))):
        shapes[f"{tower}.embeddings.position_embedding.weight"] = (positions, dim)
        for block in (f"{tower}.encoder.layers.{index}" for index in range(layers)):
            mlp(block)
            for norm in ("layer_norm1", "layer_norm2"):
                layer(f"{block}.{norm}", dim)
            for projection in ("q", "k", "v", "out"):
                layer(f"{block}.self_attn.{projection}_proj", dim, dim)
    layer("text_model.final_layer_norm", dim)
    layer("vision_model.post_layernorm", dim)
    layer("vision_model.embeddings.patch_embedding", dim, 3, PATCH, PATCH)
    if family == "clip":
        del shapes["vision_model.embeddings.patch_embedding.bias"]
        layer("vision_model.pre_layrnorm", dim)
        return shapes | {
            "vision_model.embeddings.class_embedding": (dim,),
            "visual_projection.weight": (dim, dim),
            "text_projection.weight": (dim, dim),
            "logit_scale": (),
        }
    layer("text_model.head", dim, dim)
    layer("vision_model.head.attention.out_proj", dim, dim)
    layer("vision_model.head.layernorm", dim)
    mlp("vision_model.head")
    return shapes | {
        "vision_model.head.probe": (1, 1, dim),
        "vision_model.head.attention.in_proj_weight": (3 * dim, dim),
        "vision_model.head.attention.in_proj_bias": (3 * dim,),
        "logit_scale": (1,),
        "logit_bias": (1,),
    }
