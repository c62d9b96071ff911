"""A debiaser's file: a record and named arrays, under one checksum. docs/formats/debiaser.md describes it."""

import json
from collections import namedtuple
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from wring_jax.deploy.contents import Contents
from wring_jax.deploy.serving import short_name
from wring_jax.errors import InputError
from wring_jax.files import arrays_digest, atomic_write, check_version, shareable
from wring_jax.methods import custom, pytree, registry
from wring_jax.methods.evidence import Evidence, Reference, Searched

FORMAT_VERSION = 3
# Two unit vectors with a greater cosine are one embedding.
SAME_ROW = 0.99999

Arrays = dict[str, np.ndarray]

_SAVED_EVIDENCE = ("means", "goal", "targeted", "directions", "prompts", "words", "queries")


def embeddings_held(contents: Contents) -> str | None:
    """Why embeddings of the gallery could be read out of the debiaser, and how to avoid that; or None."""
    record, evidence = contents.record, contents.evidence
    if evidence.gallery is not None or evidence.reference is not None or record.get("rows_in_state"):
        return (
            f"{short_name(contents.method)} keeps the gallery's embeddings. Fit a method that keeps none, such as "
            "quantile"
        )
    groups = [(name, group) for kind in ("concepts", "kept") for name in record[kind] for group in record[kind][name]]
    # A mean of unit rows has length 1 only if they are all one row.
    for (name, group), length in zip(groups, np.linalg.norm(evidence.means, axis=-1), strict=False):
        if length > SAME_ROW:
            return (
                f"The gallery has one embedding whose {name} is {group}, so that group's mean would give it away. "
                "Label more rows, or pool rare groups with `min_group`"
            )
    return next(filter(None, map(embeddings_held, contents.narrower.values())), None)


def shared_record(record: dict[str, Any]) -> dict[str, Any]:
    """The record with no absolute path. A model with no revision is known only by its whole name, so it is dropped."""
    if not Path(record["model"] or "").is_absolute():
        return record
    return record | {"model": shareable(record["model"]) if record["revision"] else None}


def _to_json(tree: Any, name: str, arrays: Arrays) -> Any:
    """The tree as JSON. Its arrays are added to `arrays`, under names that begin with `name`."""
    if pytree.is_array(tree) or isinstance(tree, np.generic):
        arrays[name] = np.asarray(tree)
        return {"array": name}
    if isinstance(tree, dict):
        return {"dict": [[key, _to_json(part, f"{name}.{key}", arrays)] for key, part in tree.items()]}
    if isinstance(tree, tuple | list):
        fields = getattr(tree, "_fields", None)
        parts = [
            _to_json(part, f"{name}.{key}", arrays) for key, part in zip(fields or range(len(tree)), tree, strict=True)
        ]
        return {"list" if isinstance(tree, list) else "tuple": parts, "fields": fields}
    if tree is None or isinstance(tree, str | int | float):
        return tree
    raise InputError(
        f"{name} is a {type(tree).__name__}, which cannot be saved. Use arrays in dicts, tuples and lists."
    )


def _from_json(tree: Any, arrays: Arrays) -> Any:
    """The inverse of `_to_json`."""
    match tree:
        case {"array": name}:
            return arrays[name]
        case {"dict": pairs}:
            return {key: _from_json(part, arrays) for key, part in pairs}
        case {"list": parts}:
            return [_from_json(part, arrays) for part in parts]
        case {"tuple": parts, "fields": fields}:
            values = [_from_json(part, arrays) for part in parts]
            return namedtuple("State", fields)(*values) if fields else tuple(values)
    return tree


def _with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def _encoded(contents: Contents) -> tuple[dict[str, Any], Arrays]:
    method, evidence, arrays = contents.method, contents.evidence, Arrays()
    if (class_name := registry.name_of_kind(type(method))) is None:
        raise InputError(
            f"{custom.name_of(method)} could not be loaded again. Write it as a Method, and call "
            "wj.methods.register first."
        )
    layout = {"state": _to_json(contents.state, "state", arrays)}
    if custom.is_custom(method):
        settings = {name: value for name, value in pytree.attributes(method).items() if name != pytree.IDENTITY}
        layout |= {"class": class_name, "settings": _to_json(settings, "settings", arrays)}
    # These have a fixed layout, so only their arrays are kept.
    _to_json({name: getattr(evidence, name) for name in _SAVED_EVIDENCE}, "evidence", arrays)
    _to_json(evidence.reference, "reference", arrays)
    _to_json(evidence.gallery, "gallery", arrays)
    _to_json(contents.fitted_rows, "fitted_rows", arrays)
    narrower = {}
    for number, (debias, part) in enumerate(contents.narrower.items()):
        narrower[debias], part_arrays = _encoded(part)
        arrays |= {f"narrower.{number}.{name}": array for name, array in part_arrays.items()}
    return shared_record(contents.record) | {"layout": layout, "narrower": narrower}, arrays


def _decoded(record: dict[str, Any], arrays: Arrays, path: str | Path) -> Contents:
    narrower = {
        debias: _decoded(part, _with_prefix(f"narrower.{number}", arrays), path)
        for number, (debias, part) in enumerate(record.pop("narrower", {}).items())
    }
    layout = record.pop("layout", {})
    state = _from_json(layout["state"], arrays) if layout else _with_prefix("state", arrays)
    # A file must never cause an import, so only registered names are looked up.
    kind = registry.kind_named(layout.get("class") or record["method"].partition(":")[0], path)
    if "settings" in layout:
        settings = _from_json(layout["settings"], arrays)
        # Files of version 3 and before may list what the method reads, which is no setting.
        method = pytree.build(
            kind, {name: settings[name] for name in settings if name not in ("fit_needs", "edit_needs")}
        )
        method = pytree.with_plain_numbers(method, keep_weights=True)
    else:
        method = registry.get(record["method"])
    saved: Any = {name: _with_prefix(name, arrays) for name in ("evidence", "reference", "gallery")}
    saved["evidence"].setdefault("targeted", ~np.isnan(saved["evidence"]["goal"]))  # version 1 has NaN for no target
    evidence = Evidence(
        sizes=tuple(map(len, record["concepts"].values())),
        kept=tuple(map(len, record["kept"].values())),
        top_k=record["top_k"],
        reference=Reference(**saved["reference"]) if saved["reference"] else None,
        gallery=Searched(**saved["gallery"]) if saved["gallery"] else None,
        **saved["evidence"],
    )
    return Contents(method, record, state, evidence, arrays.get("fitted_rows"), narrower)


def write(path: Path, contents: Contents) -> None:
    record, arrays = _encoded(contents)
    text = json.dumps(record | {"version": FORMAT_VERSION})
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(save(arrays, {"wring_jax": text, "sha256": arrays_digest(text, arrays)}))


def read(path: str | Path) -> Contents:
    if not Path(path).is_file():
        raise InputError(f"{path} cannot be read as a debiaser: it is not a file. Name a file from wring fit.")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            record = dict(json.loads(text := metadata.get("wring_jax", "{}")))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a debiaser ({error}). Name a file from wring fit.") from None
    check_version(path, "debiaser", record.get("version"), FORMAT_VERSION)
    if (record["version"] > 1 or "sha256" in metadata) and metadata.get("sha256") != arrays_digest(text, arrays):
        raise InputError(f"{path} is damaged: its checksum does not match. Copy it again, or fit it again.")
    try:
        return _decoded(record, arrays, path)
    except (TypeError, KeyError) as error:
        raise InputError(f"{path} cannot be read as a debiaser ({error!r}). Name a file from wring fit.") from None
