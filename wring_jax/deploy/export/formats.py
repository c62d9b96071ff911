"""`Debiaser.export`: what can be exported, and the check that every export passes before it is written."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from wring_jax import __version__
from wring_jax.deploy.contents import Contents
from wring_jax.deploy.export.linear import Edit, matrix_of
from wring_jax.deploy.file import embeddings_held, shared_record
from wring_jax.deploy.named_groups import query_that_asks
from wring_jax.deploy.serving import placeholder_gallery, require_model, short_name
from wring_jax.embedding.inputs import model_of
from wring_jax.errors import InputError, choices
from wring_jax.files import atomic_write, refuse_existing
from wring_jax.methods.survey import reranks
from wring_jax.programs import run_unoptimised

FORMATS = ("matrix", "checkpoint", "onnx")
FORMAT_VERSION = 1

_LEAST_COSINE = 0.99999
_PROBES = 256
_LINEAR = "leace or projection"


def export(debiaser: Contents, path: Path, kind: str, edit_named: bool, model: Any, overwrite: bool) -> None:
    name = short_name(debiaser.method)
    if kind not in FORMATS:
        raise InputError(f"There is no format {kind!r}. {choices(kind, FORMATS)}")
    if model is not None and kind != "checkpoint":
        raise InputError(f"The format {kind} holds no model. Leave out `model`, or use the format checkpoint.")
    if kind != "checkpoint":
        refuse_existing([path], overwrite)
    if cause := _why_not_exportable(debiaser):
        others = "quantile, wring or leace" if kind == "onnx" else _LINEAR
        raise InputError(f"{name} cannot be exported: {cause}. Fit {others} instead, or serve it from Python.")
    if held := embeddings_held(debiaser._replace(narrower={})):
        raise InputError(f"{held}. An export never holds an embedding.")
    record = shared_record(debiaser.record)
    if not edit_named and (
        text := query_that_asks(record["concepts"], record.get("pooled", {}), record.get("words", {}))
    ):
        raise InputError(
            f"An export sees no text, so it would also edit a query that names a group, such as {text!r}, and undo "
            "what was asked. Serve it with apply, which spares those; or give `edit_named`, and send them past it."
        )
    metadata = json.dumps({"format": kind, "version": FORMAT_VERSION, "written_by": __version__, "of": record})

    if kind == "onnx":
        content = _onnx(debiaser, metadata)
        with atomic_write(path) as scratch:
            scratch.write_bytes(content)
    elif kind == "matrix":
        matrix = _matrix(debiaser)
        with atomic_write(path) as scratch, scratch.open("wb") as file:
            np.save(file, matrix.astype(np.float32))
    else:
        from wring_jax.deploy.export.folding import write_folded
        from wring_jax.encoders.checkpoint import find_checkpoint

        matrix = _matrix(debiaser)
        if not (model or debiaser.record["model"]):
            raise InputError("The debiaser's gallery named no model. Give the one that embedded it as `model`.")
        require_model(debiaser.record, model)
        write_folded(
            find_checkpoint(model_of(placeholder_gallery(debiaser.record), model)), matrix, path, metadata, overwrite
        )


def _why_not_exportable(debiaser: Contents) -> str | None:
    if reranks(debiaser.method):
        return "it reorders results, and edits no query"
    if debiaser.record["phrases"]:
        return "it rewrites each query's text"
    if debiaser.evidence.gallery is not None or debiaser.evidence.reference is not None:
        return "it searches the gallery for each query"
    return None


def _edited(debiaser: Contents, queries: Float[np.ndarray, "queries dim"]) -> Float[np.ndarray, "queries dim"]:
    return np.asarray(debiaser.edit(queries.astype(np.float32), run=run_unoptimised).vectors, np.float64)


def _agrees(debiaser: Contents, exported: Edit) -> bool:
    """Whether the export points where the debiaser does.

    An edit hardly moves a random vector. So the probes lean, some a little and some much, towards the groups' means
    and along the moves that the edit makes.
    """
    generator, means = np.random.default_rng(1), np.asarray(debiaser.evidence.means)

    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)

    noise = unit(generator.normal(size=(_PROBES, means.shape[1])))
    moves = unit(np.nan_to_num(_edited(debiaser, noise) - noise))
    leanings = np.nan_to_num(np.concatenate([unit(means), unit(means - means.mean(axis=0)), moves[: 2 * len(means)]]))
    leaning = unit(generator.normal(size=(_PROBES, len(leanings))) @ leanings)
    probes = (noise + generator.uniform(0, 1.5, (_PROBES, 1)) * leaning).astype(np.float32)
    if not np.isfinite(expected := _edited(debiaser, probes)).all():
        name = short_name(debiaser.method)
        raise InputError(f"{name} cannot be exported: its edit is undefined. Apply it to a query to see why.")
    return bool(np.all(np.vecdot(unit(expected), unit(exported(probes).astype(np.float64))) >= _LEAST_COSINE))


def _matrix(debiaser: Contents) -> Float[np.ndarray, "dim dim"]:
    matrix = matrix_of(lambda queries: _edited(debiaser, queries), debiaser.record["dimensions"])
    if not _agrees(debiaser, lambda queries: queries @ matrix):
        name, remedy = short_name(debiaser.method), f"Use the format onnx, or fit {_LINEAR}"
        if (strength := debiaser.record["strength"]) != 1:
            name, remedy = f"{name} at strength {strength:g}", f"{remedy} at full strength"
        raise InputError(f"{name} is not a linear edit, so no matrix stands for it. {remedy}.")
    return matrix


def _narrowed(leaf: Any) -> Any:
    """A float32 copy of a float64 array, since JAX remembers the type that it has once given to an array."""
    return np.array(leaf, np.float32) if getattr(leaf, "dtype", None) == np.float64 else leaf


def _onnx(debiaser: Contents, metadata: str) -> bytes:
    import onnxruntime

    from wring_jax.deploy.export.graph import Untranslatable, to_onnx

    name, remedy = short_name(debiaser.method), "Fit quantile, wring or leace instead, or serve it from Python."
    method, state, evidence = jax.tree.map(_narrowed, (debiaser.method, debiaser.state, debiaser.evidence))
    narrow, dim = debiaser._replace(method=method, state=state, evidence=evidence), debiaser.record["dimensions"]
    try:
        with jax.enable_x64(False), jax.set_mesh(None):
            model = to_onnx(lambda query: narrow.edit(query).vectors, dim, ("queries", "debiased"))
    except Untranslatable as error:
        raise InputError(f"{name} cannot be exported: its edit uses the operation {error}. {remedy}") from None
    model.producer_name, model.producer_version = "wring_jax", __version__
    model.metadata_props.add(key="wring_jax", value=metadata)
    session = onnxruntime.InferenceSession(content := model.SerializeToString(), providers=["CPUExecutionProvider"])
    if not _agrees(debiaser, lambda queries: session.run(None, {"queries": queries})[0]):
        raise InputError(f"{name} cannot be exported: ONNX Runtime gives other vectors than it does. {remedy}")
    return content
