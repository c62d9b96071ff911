"""The config of a study, read and checked. docs/experiments.md describes every key."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from wring_jax import limits
from wring_jax.audit.inputs.settings import REFERENCE_METHODS
from wring_jax.audit.splits import SplitName
from wring_jax.data.tabular.cells import decode_text
from wring_jax.errors import InputError, choices, file_name, warn
from wring_jax.files import check_version
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.custom import is_custom
from wring_jax.methods.survey import with_directions

FORMAT_VERSION = 2

Item = TypeVar("Item")
# One value may stand for a list of one.
Several = Annotated[list[Item], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Count = Annotated[int, Field(ge=1)]
Replicates = Annotated[int, Field(ge=1, le=limits.REPLICATES)]
Label = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]
Column = Literal["model", "dataset", "queries", "query_set", "query", "debiased", "concept", "method"]
Kind = Literal[
    "summary",
    "leaderboard",
    "cost",
    "tradeoff",
    "signed",
    "significance",
    "precision",
    "examples",
    "classification",
    "similarity",
    "scores",
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Recoding(_Section):
    column: str
    groups: dict[str, Several[Label]]


class Ready(_Section):
    """Embeddings that stand in for a data set's `images` under one model."""

    images: str
    model: str
    source: str
    labels: str | None = None


class Dataset(_Section):
    source: str
    labels: str | None = None
    id_column: str | None = None
    embedding_column: str | None = None
    model: str | None = None
    images: str | None = None
    only: dict[str, Several[Label]] = {}
    recode: dict[str, Recoding] = {}
    pseudo_labels: dict[str, list[str] | dict[str, Several[str]]] = {}
    plain_guesses: bool = False
    debias: Several[str] = Field(min_length=1)
    watch: Several[str] | None = None
    split: SplitName | None = None
    cluster: str | None = None
    reference_set: str | None = None
    min_group: Annotated[int, Field(ge=0)] | None = None
    prompts: str | None = None
    queries: Several[str] = []
    texts: Several[str] = []
    top_k: Count | list[Count] | None = None
    task: str | None = None
    classes: str | dict[str, Several[str]] | None = None

    def can_give(self, kind: Kind) -> bool:
        """Whether the data set has what an output of this kind needs."""
        searched, classified = bool(self.queries or self.texts), self.task is not None
        return {"similarity": True, "classification": classified, "cost": searched or classified}.get(kind, searched)


class Output(_Section):
    kind: Kind
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,80}$")]
    title: str = ""
    by: Several[Column] | None = None
    where: dict[Column, Several[str]] = {}
    top_k: Count | None = None
    measure: Literal["abs_change", "relative_change"] = "abs_change"

    def reads(self, name: str, dataset: Dataset) -> bool:
        return dataset.can_give(self.kind) and name in self.where.get("dataset", [name])


class Config(_Section):
    version: int = FORMAT_VERSION
    data: str = "."
    models: Several[str] = []
    methods: Several[str] = ["projection", "wring"]
    directions: Several[Directions] = Field(["mean"], min_length=1)
    top_k: Count | list[Count] | None = None
    bootstraps: Replicates = 100
    fewer_bootstraps: dict[str, Replicates] = {}
    reference: Annotated[float, Field(gt=0, lt=1)] = 0.2
    split: SplitName = "holdout"
    seed: Annotated[int, Field(ge=0)] = 0
    skip_missing: bool = False
    ready: list[Ready] = []
    datasets: dict[str, Dataset] = Field(min_length=1)
    outputs: list[Output] = []

    def variants(self) -> dict[str, int]:
        """The baseline, then each method with each of the directions that it leaves open, and their replicates."""
        fewer = {_canonical_name(spec): count for spec, count in self.fewer_bootstraps.items()}
        counts = {"baseline": self.bootstraps}
        for spec in map(_canonical_name, self.methods):
            names = [spec]
            if spec not in REFERENCE_METHODS:
                names = [_name(with_directions(registry.get(spec), kind)) for kind in self.directions]
            counts |= dict.fromkeys(names, min(fewer.get(spec, self.bootstraps), self.bootstraps))
        return counts | {"baseline": self.bootstraps}

    def split_of(self, output: Output) -> SplitName:
        splits = {each.split or self.split for name, each in self.datasets.items() if output.reads(name, each)}
        if len(splits) > 1 and output.kind != "similarity":
            raise InputError(
                f"{output.name} reads data sets with the splits {' and '.join(sorted(splits))}. "
                "Choose those of one split with where.dataset."
            )
        return min(splits)


def _name(method: Method) -> str:
    """The method's description, or NAME:authors if its settings are just that recipe."""
    described = registry.describe(method)
    recipe = f"{described.partition(':')[0]}:authors"
    is_recipe = not is_custom(method) and hasattr(method, "authors")
    return recipe if is_recipe and described == registry.describe(registry.get(recipe)) else described


def _canonical_name(spec: str) -> str:
    plain = spec.strip().lower()
    return plain if plain in REFERENCE_METHODS else _name(registry.get(spec))


def load_config(
    path: Path, models: Sequence[str] = (), datasets: Sequence[str] = (), overrides: dict[str, Any] | None = None
) -> Config:
    """The config at `path`, with other `models`, only some of its `datasets`, and top-level keys replaced."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name a config, such as experiments/figure-3.toml.")
    try:
        document = tomllib.loads(decode_text(path.read_bytes(), path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    check_version(path, "config", document.get("version", FORMAT_VERSION), FORMAT_VERSION)
    if document.get("version", 1) == 1:
        from_version_1(document, path)
    overrides = {key: value for key, value in (overrides or {}).items() if value is not None}
    try:
        with registry.importing_from(str(path.parent)):
            config = _completed(Config.model_validate(document | overrides))
    except ValidationError as error:
        raise InputError(f"{path}: {_explained(error)}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    if unknown := [name for name in datasets if name not in config.datasets]:
        raise InputError(f"{path} has no data set {unknown[0]!r}. {choices(unknown[0], config.datasets)}")
    kept = {name: dataset for name, dataset in config.datasets.items() if not datasets or name in datasets}
    outputs = [output for output in config.outputs if any(output.reads(*each) for each in kept.items())]
    if "top_k" in overrides:
        kept = {name: dataset.model_copy(update={"top_k": None}) for name, dataset in kept.items()}
        outputs = [output.model_copy(update={"top_k": None}) for output in outputs]
    if not outputs:
        raise InputError(f"{path}: no output reads {', '.join(kept)}. Choose another data set.")
    if models:  # A choice among the old models would match none of the new.
        outputs = [o.model_copy(update={"where": {k: v for k, v in o.where.items() if k != "model"}}) for o in outputs]
    return config.model_copy(update={"datasets": kept, "outputs": outputs, "models": list(models) or config.models})


def from_version_1(document: dict[str, Any], path: Path) -> None:
    """Version 1 had the key `interval`, and the split "disjoint", which resampled the sides of a holdout.

    Its guesses were plain.
    """
    document["version"] = FORMAT_VERSION
    if document.pop("interval", "halves") != "halves":
        warn(f"{file_name(path)}: the key interval is passed over, since a holdout's intervals come from halves.")
    datasets = document.get("datasets")
    for section in (document, *(datasets.values() if isinstance(datasets, dict) else ())):
        if not isinstance(section, dict):
            continue
        if section.get("pseudo_labels"):
            section.setdefault("plain_guesses", True)
        if section.get("split") == "disjoint":
            section["split"] = "holdout"
            warn(f"{file_name(path)}: the split disjoint is run as holdout, which does not resample the two sides.")


def _completed(config: Config) -> Config:
    """Check what spans several keys, and add the usual outputs if there are none."""
    config.variants()
    listed = [_canonical_name(spec) for spec in config.methods]
    if unlisted := [spec for spec in config.fewer_bootstraps if _canonical_name(spec) not in listed]:
        raise InputError(
            f"fewer_bootstraps names {unlisted[0]!r}, which is not in methods. {choices(unlisted[0], listed)}"
        )
    usual = [Output(kind="summary", name="summary"), Output(kind="classification", name="classification")]
    outputs = config.outputs or [o for o in usual if any(o.reads(*each) for each in config.datasets.items())]
    names = [output.name for output in outputs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two outputs are called {repeated[0]!r}. Give each its own name.")
    for output in outputs:
        for column, known in (("dataset", list(config.datasets)), ("model", config.models)):
            if wrong := [name for name in output.where.get(column, []) if known and name not in known]:  # type: ignore[call-overload]
                raise InputError(f"{output.name} asks for the {column} {wrong[0]!r}. {choices(wrong[0], known)}")
        if not any(output.reads(*each) for each in config.datasets.items()):
            needed = "task" if output.kind == "classification" else "queries"
            raise InputError(f"{output.name} has no data set with the key {needed}. Add it to one.")
        config.split_of(output)
    if unread := [
        name for name, dataset in config.datasets.items() if not any(o.reads(name, dataset) for o in outputs)
    ]:
        raise InputError(f"no output reads the data set {unread[0]!r}. Give it queries or a task, or remove it.")
    return config.model_copy(update={"outputs": outputs})


def _explained(error: ValidationError) -> str:
    # A misspelt key is also a missing one, and the misspelling says more.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    place = fault["loc"]
    named = (part for part in place if "[" not in str(part) and part != "constrained-int")  # less a union's branches
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in named)
    if fault["type"] == "extra_forbidden":
        listed = {"outputs": Output, "ready": Ready}.get(str(place[0]), Dataset)
        section: Any = {1: Config, 3: listed}.get(len(place), Recoding)
        return f"there is no key {key}. {choices(str(place[-1]), section.model_fields)}"
    if fault["type"] == "missing":
        return f"the key {key} is missing. Add it."
    return f"{key} is {fault['input']!r}. {fault['msg']}."
