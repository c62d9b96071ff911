"""The transformer blocks that all four towers share. Attributes are named as in the checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
}


@dataclass(frozen=True)
class Shape:
    """One tower's sizes. `dtype` is that of the matrix products: norms, softmax and the residual stay float32."""

    width: int
    layers: int
    heads: int
    hidden: int
    activation: str
    epsilon: float
    dtype: str

    def linear(self, inputs: int, outputs: int, rngs: nnx.Rngs, use_bias: bool = True) -> nnx.Linear:
        dtype = jnp.dtype(self.dtype)
        return nnx.Linear(inputs, outputs, use_bias=use_bias, dtype=dtype, param_dtype=dtype, rngs=rngs)

    def norm(self, rngs: nnx.Rngs) -> nnx.LayerNorm:
        return nnx.LayerNorm(self.width, epsilon=self.epsilon, use_fast_variance=False, rngs=rngs)


def _rowwise(layer: Callable[[Array], Array], x: Array) -> Array:
    """Apply a layer to a matrix of all tokens, which is the shape that XLA's fast CPU kernels take."""
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


class Attention(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.heads = shape.heads
        self.q_proj = shape.linear(shape.width, shape.width, rngs)
        self.k_proj = shape.linear(shape.width, shape.width, rngs)
        self.v_proj = shape.linear(shape.width, shape.width, rngs)
        self.out_proj = shape.linear(shape.width, shape.width, rngs)

    def __call__(
        self,
        asking: Float[Array, "batch asking width"],
        tokens: Float[Array, "batch tokens width"],
        last_visible: Int[Array, "#batch asking"] | None = None,
    ) -> Float[Array, "batch asking width"]:
        def heads(layer: nnx.Linear, x: Array) -> Array:
            return _rowwise(layer, x).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

        q, k, v = heads(self.q_proj, asking), heads(self.k_proj, tokens), heads(self.v_proj, tokens)
        scores = jnp.einsum("bhqd,bhkd->bhqk", q * q.shape[-1] ** -0.5, k, preferred_element_type=jnp.float32)
        if last_visible is not None:
            visible = jnp.arange(tokens.shape[1]).reshape(1, 1, 1, -1) <= last_visible[:, None, :, None]
            scores = jnp.where(visible, scores, -jnp.inf)
        mixed = jnp.einsum("bhqk,bhkd->bhqd", jax.nn.softmax(scores).astype(v.dtype), v)
        return _rowwise(self.out_proj, mixed.swapaxes(1, 2).reshape(asking.shape)).astype(jnp.float32)


class Mlp(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.activation = shape.activation
        self.fc1 = shape.linear(shape.width, shape.hidden, rngs)
        self.fc2 = shape.linear(shape.hidden, shape.width, rngs)

    def __call__(self, x: Float[Array, "batch tokens width"]) -> Float[Array, "batch tokens width"]:
        return _rowwise(lambda rows: self.fc2(ACTIVATIONS[self.activation](self.fc1(rows))), x).astype(jnp.float32)


class EncoderLayer(nnx.Module):
    """Pre-norm attention, then a pre-norm MLP."""

    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.layer_norm1, self.layer_norm2 = shape.norm(rngs), shape.norm(rngs)
        self.self_attn = Attention(shape, rngs)
        self.mlp = Mlp(shape, rngs)

    def __call__(
        self, x: Float[Array, "batch tokens width"], causal: bool, only: Int[Array, " batch"] | None
    ) -> Float[Array, "batch kept width"]:
        asking = tokens = self.layer_norm1(x)
        positions = jnp.arange(x.shape[1])[None]
        if only is not None:
            positions = only[:, None]
            x, asking = (jnp.take_along_axis(each, positions[..., None], axis=1) for each in (x, tokens))
        x = x + self.self_attn(asking, tokens, positions if causal else None)
        return x + self.mlp(self.layer_norm2(x))


class Transformer(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List([EncoderLayer(shape, rngs) for _ in range(shape.layers)])

    def __call__(
        self, x: Float[Array, "batch tokens width"], *, causal: bool = False, only: Int[Array, " batch"] | None = None
    ) -> Float[Array, "batch kept width"]:
        """With `only`, the last block computes that one position of each row: the rest would be thrown away."""
        *early, last = self.layers
        for block in early:
            x = block(x, causal, None)
        return last(x, causal, only)


class Patches(nnx.Module):
    """A convolution whose stride is its size, as one matrix product."""

    def __init__(self, shape: Shape, size: int, use_bias: bool, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), (size, size, 3, shape.width)))
        self.bias = nnx.Param(jnp.zeros(shape.width)) if use_bias else None

    def __call__(self, pixels: Float[Array, "batch 3 side side"]) -> Float[Array, "batch patches width"]:
        size, _, _, width = self.kernel.shape
        batch, grid = len(pixels), pixels.shape[-1] // size
        tiles = pixels[..., : grid * size, : grid * size].reshape(batch, 3, grid, size, grid, size)
        rows = tiles.transpose(0, 2, 4, 3, 5, 1).reshape(batch * grid * grid, -1) @ self.kernel[...].reshape(-1, width)
        return (rows if self.bias is None else rows + self.bias[...][None]).reshape(batch, -1, width)
