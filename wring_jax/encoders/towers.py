"""The image and text towers of CLIP (Radford et al., 2021) and SigLIP (Zhai et al., 2023).

Each is built from a transformers config and a dtype, and maps a batch to embeddings that are not normalised.
"""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from wring_jax.encoders.blocks import Attention, Mlp, Patches, Shape, Transformer
from wring_jax.errors import InputError


def _shape(config: Any, dtype: str) -> Shape:
    return Shape(
        width=config.hidden_size,
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        hidden=config.intermediate_size,
        activation=config.hidden_act,
        epsilon=config.layer_norm_eps,
        dtype=dtype,
    )


def _patch_count(config: Any) -> int:
    return (config.image_size // config.patch_size) ** 2


def _check_pixels(pixels: Any, side: int) -> None:
    if getattr(pixels, "shape", ())[1:] != (3, side, side):
        found = getattr(pixels, "shape", type(pixels).__name__)
        raise InputError(f"`pixels` must be (images, 3, {side}, {side}), and is {found}. Use model.preprocess.")


class ClipImageTower(nnx.Module):
    def __init__(self, config: Any, dtype: str, rngs: nnx.Rngs) -> None:
        vision = config.vision_config
        shape = _shape(vision, dtype)
        self.side = vision.image_size
        self.patch_embedding = Patches(shape, vision.patch_size, False, rngs)
        self.class_embedding = nnx.Param(jnp.zeros(shape.width))
        self.position_embedding = nnx.Embed(_patch_count(vision) + 1, shape.width, rngs=rngs)
        self.pre_layrnorm = shape.norm(rngs)  # Misspelt in every checkpoint.
        self.encoder = Transformer(shape, rngs)
        self.post_layernorm = shape.norm(rngs)
        self.visual_projection = shape.linear(shape.width, config.projection_dim, rngs, use_bias=False)

    def __call__(self, pixels: Float[Array, "batch 3 side side"]) -> Float[Array, "batch dim"]:
        _check_pixels(pixels, self.side)
        first = jnp.tile(self.class_embedding[...], (len(pixels), 1, 1))
        x = (
            jnp.concatenate([first, self.patch_embedding(pixels)], axis=1)
            + self.position_embedding.embedding[...][None]
        )
        x = self.encoder(self.pre_layrnorm(x), only=jnp.zeros(len(pixels), jnp.int32))
        return self.visual_projection(self.post_layernorm(x[:, 0]))


class _AttentionPool(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.probe = nnx.Param(jnp.zeros((1, 1, shape.width)))
        self.attention = Attention(shape, rngs)
        self.layernorm = shape.norm(rngs)
        self.mlp = Mlp(shape, rngs)

    def __call__(self, tokens: Float[Array, "batch tokens width"]) -> Float[Array, "batch width"]:
        pooled = self.attention(jnp.tile(self.probe[...], (len(tokens), 1, 1)), tokens)
        return (pooled + self.mlp(self.layernorm(pooled)))[:, 0]


class SiglipImageTower(nnx.Module):
    def __init__(self, config: Any, dtype: str, rngs: nnx.Rngs) -> None:
        vision = config.vision_config
        shape = _shape(vision, dtype)
        self.side = vision.image_size
        self.patch_embedding = Patches(shape, vision.patch_size, True, rngs)
        self.position_embedding = nnx.Embed(_patch_count(vision), shape.width, rngs=rngs)
        self.encoder = Transformer(shape, rngs)
        self.post_layernorm = shape.norm(rngs)
        self.head = _AttentionPool(shape, rngs)

    def __call__(self, pixels: Float[Array, "batch 3 side side"]) -> Float[Array, "batch dim"]:
        _check_pixels(pixels, self.side)
        x = self.patch_embedding(pixels) + self.position_embedding.embedding[...][None]
        return self.head(self.post_layernorm(self.encoder(x)))


class _TextTrunk(nnx.Module):
    def __init__(self, text: Any, shape: Shape, rngs: nnx.Rngs) -> None:
        self.token_embedding = nnx.Embed(text.vocab_size, shape.width, rngs=rngs)
        self.position_embedding = nnx.Embed(text.max_position_embeddings, shape.width, rngs=rngs)
        self.encoder = Transformer(shape, rngs)
        self.final_layer_norm = shape.norm(rngs)

    def embed(self, tokens: Int[Array, "batch tokens"]) -> Float[Array, "batch tokens width"]:
        """Each token's embedding, before its position is added."""
        longest = self.position_embedding.num_embeddings
        if getattr(tokens, "ndim", 0) != 2 or tokens.shape[1] > longest or tokens.dtype.kind not in "iu":
            raise InputError(f"`tokens` must be whole numbers of shape (texts, {longest}). Use model.tokenize.")
        return self.token_embedding(tokens)

    def _inputs(self, tokens: Int[Array, "batch tokens"], embeddings: Any) -> Float[Array, "batch tokens width"]:
        own = self.embed(tokens)
        if embeddings is not None and getattr(embeddings, "shape", None) != own.shape:
            found = getattr(embeddings, "shape", type(embeddings).__name__)
            raise InputError(f"`embeddings` must be {own.shape}, as from embed(tokens), and is {found}.")
        return own if embeddings is None else embeddings

    def pooled(
        self, x: Float[Array, "batch tokens width"], position: Int[Array, " batch"], causal: bool
    ) -> Float[Array, "batch width"]:
        x = x + self.position_embedding.embedding[...][None, : x.shape[1]]
        return self.final_layer_norm(self.encoder(x, causal=causal, only=position)[:, 0])


class ClipTextTower(_TextTrunk):
    def __init__(self, config: Any, dtype: str, rngs: nnx.Rngs) -> None:
        shape = _shape(config.text_config, dtype)
        super().__init__(config.text_config, shape, rngs)
        self.end_token = config.text_config.eos_token_id
        self.text_projection = shape.linear(shape.width, config.projection_dim, rngs, use_bias=False)

    def __call__(
        self, tokens: Int[Array, "batch tokens"], embeddings: Float[Array, "batch tokens width"] | None = None
    ) -> Float[Array, "batch dim"]:
        """`embeddings` take the place of `embed(tokens)`. The tokens still say where each text ends."""
        x = self._inputs(tokens, embeddings)
        end = jnp.argmax(tokens == self.end_token, axis=1)
        return self.text_projection(self.pooled(x, end, causal=True))


class SiglipTextTower(_TextTrunk):
    def __init__(self, config: Any, dtype: str, rngs: nnx.Rngs) -> None:
        shape = _shape(config.text_config, dtype)
        super().__init__(config.text_config, shape, rngs)
        self.head = shape.linear(shape.width, config.text_config.projection_size, rngs)

    def __call__(
        self, tokens: Int[Array, "batch tokens"], embeddings: Float[Array, "batch tokens width"] | None = None
    ) -> Float[Array, "batch dim"]:
        """`embeddings` take the place of `embed(tokens)`."""
        x = self._inputs(tokens, embeddings)
        # SigLIP was trained to attend to its padding, and to pool the last position whatever it holds.
        return self.head(self.pooled(x, jnp.full(len(tokens), tokens.shape[1] - 1), causal=False))


TOWERS: dict[tuple[str, str], Any] = {
    ("clip", "vision"): ClipImageTower,
    ("clip", "text"): ClipTextTower,
    ("siglip", "vision"): SiglipImageTower,
    ("siglip", "text"): SiglipTextTower,
}
