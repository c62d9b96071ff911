"""Filling a tower from a checkpoint, strictly: a missing, surplus or misshapen tensor is an error."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx, serialization, traverse_util
from safetensors import SafetensorError, safe_open

from wring_jax.encoders.checkpoint import Checkpoint
from wring_jax.errors import InputError
from wring_jax.files import digest

_ROOTS = {"vision": ("vision_model", "visual_projection"), "text": ("text_model", "text_projection")}
_NOT_IN_A_TOWER = ("logit_scale", "logit_bias", "position_ids")
_LEVELS_WE_LACK = ("vision_model", "text_model", "embeddings")

Named = Iterator[tuple[str, np.ndarray]]


def _tower_tensors(checkpoint: Checkpoint, side: str) -> Named:
    other = _ROOTS["text" if side == "vision" else "vision"]

    def wanted(name: str) -> bool:
        return name.split(".")[0] not in other and not name.endswith(_NOT_IN_A_TOWER)

    for path in checkpoint.weights:
        for name, array in _read(path, wanted):
            yield ".".join(part for part in name.split(".") if part not in _LEVELS_WE_LACK), array


def tower_digest(checkpoint: Checkpoint, side: str) -> str:
    """A hash of one tower's values, which does not depend on how the files store them."""
    return digest({name: tensor_digest(array) for name, array in _tower_tensors(checkpoint, side)})[:16]


def tensor_digest(array: Any) -> str:
    return digest(np.ascontiguousarray(array, np.float32))


def load_weights(abstract: nnx.Module, checkpoint: Checkpoint, side: str) -> Any:
    """The state of `abstract`, a tower of shapes alone, holding the checkpoint's values."""
    tensors = dict(_tower_tensors(checkpoint, side))
    state = nnx.state(abstract)
    slots = {".".join(map(str, path)): slot for path, slot in nnx.to_flat_state(state)}
    refuse = partial(_refuse, checkpoint, side)
    refuse("lacks", slots.keys() - tensors.keys())
    refuse("has no place for", tensors.keys() - slots.keys())
    refuse("has the wrong shape in", (name for name in slots if tensors[name].shape != slots[name].shape))
    for name, slot in slots.items():
        slot.set_value(tensors[name].astype(slot.dtype, copy=False))
    return state


def _refuse(checkpoint: Checkpoint, side: str, fault: str, names: Iterable[str]) -> None:
    if names := sorted(names):
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        raise InputError(
            f"{checkpoint.name}: the {side} tower {fault} {', '.join(names[:3])}{more}. "
            "Check that the weights and config.json come from the same model."
        )


def torch_tensors(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """Every tensor, under PyTorch's name and in its layout, which are all that transformers loads."""
    return dict(
        _from_flax(*named) if path.suffix == ".msgpack" else named
        for path in checkpoint.weights
        for named in _stored(path, lambda _: True)
    )


def _read(path: Path, wanted: Callable[[str], bool]) -> Named:
    """The wanted tensors, under Flax's names and in its layouts."""
    for named in _stored(path, wanted):
        yield from [named] if path.suffix == ".msgpack" else _from_torch(*named)


def _stored(path: Path, wanted: Callable[[str], bool]) -> Named:
    try:
        if path.suffix == ".msgpack":
            tree = serialization.msgpack_restore(path.read_bytes())
            tensors = traverse_util.flatten_dict(tree.get("params", tree), sep=".")
            yield from ((name, np.asarray(array)) for name, array in tensors.items() if wanted(name))
        else:
            with safe_open(path, "np") as file:
                yield from ((name, file.get_tensor(name)) for name in filter(wanted, file.keys()))
    except (SafetensorError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} cannot be read as weights ({error}). It may be cut short, or a Git LFS pointer: download it again."
        ) from error


def _from_flax(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    module, _, leaf = name.rpartition(".")
    if leaf == "kernel":
        array = np.ascontiguousarray(array.transpose(-1, -2, *range(array.ndim - 2)))
    return f"{module}.weight" if leaf in ("kernel", "scale", "embedding") else name, array


def _from_torch(name: str, array: np.ndarray) -> Named:
    module, _, leaf = name.rpartition(".")
    if leaf.startswith("in_proj_"):
        for letter, third in zip("qkv", np.split(array, 3), strict=True):
            yield from _from_torch(f"{module}.{letter}_proj.{leaf.removeprefix('in_proj_')}", third)
    elif leaf != "weight":
        yield name, array
    elif module.endswith(("token_embedding", "position_embedding")):
        yield f"{module}.embedding", array
    elif array.ndim == 1:
        yield f"{module}.scale", array
    else:
        yield f"{module}.kernel", array.transpose(*range(2, array.ndim), 1, 0)
