"""The steps from an audited method to a served one: commands, or Python where the inputs were no files."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from wring_jax.audit.inputs.settings import Settings
from wring_jax.data.concepts import MODEL_LABELLED, SMALL_GROUP, columns_of
from wring_jax.errors import InputError
from wring_jax.formatting import joined
from wring_jax.methods import registry
from wring_jax.methods.base import Method
from wring_jax.methods.bend_vlm import BendVLM
from wring_jax.methods.custom import is_custom
from wring_jax.methods.survey import directions_of, survey
from wring_jax.methods.tuned import Tuned
from wring_jax.report.debiasing import Debiasing

_PATHS = ("gallery", "queries", "labels", "prompts", "model")
_READING = ("labels", "id_column", "embedding_column", "text_column", "skip_corrupt")


class Steps(NamedTuple):
    """Lines to paste in order, and what to do after them."""

    lines: list[str]
    then: str


class _Variable(str):
    """An input that was given as a Python object, under the name of its argument."""

    __repr__ = str.__str__


def steps_to_apply(debiasing: Debiasing, name: str, show_path: Callable[[str], str] = str) -> Steps | None:
    """How to fit a method as it was audited, and serve it. A finished fix has no steps, nor has a local function."""
    spec = debiasing.result.run["settings"]["methods"][name]
    kind = spec.partition(":")[0]
    if kind not in registry.names() and "." not in kind:
        return None
    try:  # a path is not imported, since a stored result could name any module
        method = registry.get(spec) if kind in registry.names() else None
    except InputError:  # a setting that has no text, such as an array
        return None
    options = _inputs(debiasing) | _settings(debiasing, method, spec)
    paths = {key: options[key] for key in _PATHS if type(options.get(key)) is str}
    options |= {key: show_path(path) for key, path in paths.items()}
    cut = [options[key] for key, path in paths.items() if Path(options[key]).resolve() != Path(path).resolve()]
    folders = f" This page leaves out the folder of {joined(cut)}: add it to the lines above." if cut else ""
    gallery, queries = options.pop("gallery"), options.pop("queries")
    options = {key: value for key, value in options.items() if value not in (None, [])}
    pool, file = method and method.candidates(debiasing.top_k), _file_stem(debiasing)
    if any(isinstance(value, _Variable) for value in (gallery, queries, *options.values())):
        arguments = ", ".join([repr(gallery), *(f"{key}={value!r}" for key, value in options.items())])
        lines, debiaser = [f"debiaser = wj.fit({arguments})"], "debiaser"
        model = f", model={options['model']!r}" if "model" in options else ""
        applying, vectors = f"vectors = debiaser.apply({queries!r}{model})", "these vectors"
    else:
        if _holds_embeddings(debiasing, name, method):
            options["include_gallery"] = True
            folders += f" {file}.safetensors holds embeddings of the gallery, so guard it likewise."
        lines = [_command("fit", [gallery], options, f"{file}.safetensors")]
        debiaser, vectors = f'wj.load_debiaser("{file}.safetensors")', f"the rows of {file}.npy"
        applying = _command("apply", [f"{file}.safetensors", queries], {"model": options.get("model")}, f"{file}.npy")
    if pool:
        then = f"Ask your index for a query's top {pool:,} embeddings, and show them in"
        return Steps(lines, f"{then} the order that {debiaser}.rerank(query, candidates) gives, in Python.{folders}")
    then = f"Search with {vectors} in place of the queries' own. The index stays as it is."
    return Steps([*lines, applying], then + folders)


def _inputs(debiasing: Debiasing) -> dict[str, Any]:
    """The audit's inputs, and how they were read. A result that was loaded knows only what its record names."""
    result, run = debiasing.result, debiasing.result.run
    names = {key: (record or {}).get("name") for key, record in run["inputs"].items()}
    found: dict[str, Any] = {key: names[key] or _Variable(key) for key in ("gallery", "queries")}
    found |= {"labels": names["labels"], "prompts": names["prompts"]}
    if result._data is None:
        found["model"] = (run.get("text_model") or {}).get("name")
    else:
        for key in (*_READING, "prompts", "model"):
            value = getattr(result._data.settings, key)
            if isinstance(value, str | os.PathLike):
                found[key] = os.fspath(value)
            elif value is not None and value is not False:
                found[key] = value if value is True else _Variable(key)
    embedder = run.get("text_model") or {}
    if not found.get("model") and (embedder.get("revision") or "").startswith("local+"):
        found["model"] = embedder["name"]  # a debiaser's file may lack the path
    if run["inputs"].get("reference_set"):
        found |= dict.fromkeys(_READING) | {"gallery": names["reference_set"] or _Variable("reference_set")}
    return found


def _settings(debiasing: Debiasing, method: Method | None, spec: str) -> dict[str, Any]:
    """The settings that bear on this debiasing and method, where they are not `fit`'s own."""
    run, settings = debiasing.result.run, debiasing.result.run["settings"]
    if method is not None:
        spec = re.sub(r":mean(?=:|$)", "", registry.describe(method))
    used = columns_of(*debiasing.concepts, *settings["keep"])
    aimed_at = settings["target"] if method is None or method.aims_at_goal else {}
    guesses = {name: each for name, each in run.get("pseudo_labels", {}).items() if columns_of(name) & used}
    given = debiasing.result._data and debiasing.result._data.settings.pseudo_label
    return {
        "debias": _column(debiasing.name),
        "method": spec,
        "top_k": debiasing.top_k if method is None or is_custom(method) or method.aims_at_goal else None,
        "keep": list(map(_column, settings["keep"])),
        "target": [_target(run, name) for name in debiasing.concepts if name in aimed_at],
        "pseudo_label": _Variable("pseudo_label")
        if isinstance(given, dict)
        else [f"{_column(name)}={','.join(guess['groups'])}" for name, guess in guesses.items()],
        "min_group": _min_group(debiasing),
        "strength": None if settings["strength"] == 1 else float(settings["strength"]),
        "seed": settings["seed"] or None,
    }


def _learned_sizes(debiasing: Debiasing) -> list[int]:
    """The sizes of the groups that methods learned from, which are the guessed ones where there are both."""
    concepts, names = debiasing.result.run["concepts"], debiasing.concepts + debiasing.result.run["settings"]["keep"]
    learned = (concepts.get(name + MODEL_LABELLED) or concepts[name] for name in names)
    return [size for concept in learned for size in concept["groups"].values()]


def _min_group(debiasing: Debiasing) -> int | None:
    """`fit` pools as an audit with the default split does. After any other, it is told which groups were kept."""
    settings, data = debiasing.result.run["settings"], debiasing.result._data
    if settings["min_group"] is not None or (settings["split"], settings["reference"]) == (
        "holdout",
        Settings.reference,
    ):
        return settings["min_group"]
    smallest = min(_learned_sizes(debiasing))
    return smallest if smallest < SMALL_GROUP or (data and any(each.pooled for each in data.measured)) else None


def _holds_embeddings(debiasing: Debiasing, name: str, method: Method | None) -> bool:
    """Whether the debiaser keeps rows of the gallery. A user's method may, if it reads any."""
    if min(_learned_sizes(debiasing)) == 1:
        return True
    if method is not None and not is_custom(method):
        return isinstance(method, Tuned | BendVLM) or directions_of(method) == "nearest"
    if (data := debiasing.result._data) is None:
        return False
    return bool(survey(data.methods[name], data.shapes(data.specs[0])).reads & {"gallery", "reference", "nearest"})


def _column(concept: str) -> str:
    return concept.replace(MODEL_LABELLED, "")


def _target(run: dict[str, Any], concept: str) -> str:
    shares = dict(zip(run["concepts"][concept]["groups"], run["settings"]["target"][concept], strict=True))
    each = ",".join(f"{group}:{share:g}" for group, share in shares.items())
    return f"{_column(concept)}={'uniform' if len(set(shares.values())) == 1 else each}"


def _file_stem(debiasing: Debiasing) -> str:
    """A name of its own for each debiasing, even where case is ignored."""
    names = list(debiasing.result.run["debiased"])
    stems = ["-".join(["debiased", *re.findall(r"\w+", _column(name).lower())])[:60] for name in names]
    stem = stems[place := names.index(debiasing.name)]
    return stem if stems.count(stem) == 1 else f"{stem}-{place + 1}"


def _command(name: str, arguments: list[str], options: dict[str, Any], out: str) -> str:
    words = ["wring", name, *arguments]
    for key, value in options.items():
        for each in value if isinstance(value, list) else [] if value is None else [value]:
            words += ["--" + key.replace("_", "-"), *([] if each is True else [str(each)])]
    return shlex.join([*words, "-o", out])
