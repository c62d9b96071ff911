"""A loaded tower, compiled and spread over this host's devices."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from wring_jax import devices
from wring_jax.encoders.blocks import ACTIVATIONS
from wring_jax.encoders.checkpoint import EDITED, Checkpoint
from wring_jax.encoders.towers import TOWERS
from wring_jax.encoders.weights import load_weights
from wring_jax.errors import InputError, choices

# Rows for each device. On a CPU, larger batches fall out of the cache and run slower.
_CPU_BATCH = {"vision": 4, "text": 8}
_ACCELERATOR_BATCH = 64


@partial(jax.jit, static_argnums=0)
def _forward(graph: nnx.GraphDef, state: Any, batch: jax.Array) -> jax.Array:
    # Accelerators would otherwise multiply float32 at lower precision.
    with jax.default_matmul_precision("highest"):
        return nnx.merge(graph, state)(batch).astype(jnp.float32)


def load_tower(checkpoint: Checkpoint, config: Any, side: str, dtype: str) -> nnx.Module:
    """A tower with the checkpoint's weights, still in NumPy."""
    activation = getattr(config, f"{side}_config").hidden_act
    if activation not in ACTIVATIONS:
        raise InputError(f"{checkpoint.name}: no activation {activation!r}. {choices(activation, ACTIVATIONS)}")
    abstract = nnx.eval_shape(lambda: TOWERS[checkpoint.family, side](config, dtype, nnx.Rngs(0)))
    return nnx.merge(nnx.graphdef(abstract), load_weights(abstract, checkpoint, side))


class RunningTower:
    def __init__(self, checkpoint: Checkpoint, tower: nnx.Module, side: str) -> None:
        self._name = checkpoint.name
        self._is_edited = checkpoint.revision.startswith(f"{EDITED}+")
        self._graph, state = nnx.split(tower)
        self._state = devices.replicated(state)
        rows = _CPU_BATCH[side] if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        self.batch_size = rows * jax.local_device_count()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Embed up to `batch_size` rows. Only two shapes are ever compiled: a full batch, and a row a device."""
        size = devices.padded(1) if len(inputs) <= devices.padded(1) else self.batch_size
        batch = np.concatenate([inputs, np.repeat(inputs[-1:], size - len(inputs), axis=0)])
        embeddings = np.asarray(_forward(self._graph, self._state, devices.split(batch)))[: len(inputs)]
        if not np.isfinite(embeddings).all():
            remedy = "check your changes to them" if self._is_edited else "download them again"
            raise InputError(f"{self._name} gave NaN or infinity. Its weights may be damaged: {remedy}.")
        return embeddings
