"""A config's data sets: opened and checked before any long work, then embedded with each model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wring_jax.classification.zero_shot import pseudo_label
from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.embedded import is_embedded
from wring_jax.data.images.sources import ImageSet, open_images
from wring_jax.data.names import label_key, some
from wring_jax.data.store import Store, load_store
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.data.text.queries import read_queries
from wring_jax.embedding.inputs import as_gallery, as_queries, model_of
from wring_jax.encoders import DEFAULT_MODEL
from wring_jax.encoders.checkpoint import checkpoint_at_hand
from wring_jax.errors import InputError, choices, warn
from wring_jax.files import digest, file_digest
from wring_jax.study.config import Config, Dataset


def _is_named(source: str) -> bool:
    return bool(re.match(r"(tfds|queries|demo):", source))


def located(name: str, folder: Path) -> str:
    """A path in a config, relative to `folder`. Names such as tfds:celeb_a and queries:people stay as they are."""
    return name if _is_named(name) else str(folder / Path(name).expanduser())


def model_at(name: str, folder: Path) -> str:
    return located(name, folder) if Path(located(name, folder)).is_dir() else name


@dataclass(frozen=True)
class Setting:
    """One data set under one model. `model` is None for ready embeddings that name none."""

    name: str
    spec: Dataset
    store: Store
    model: str | None
    progress: bool
    reference_set: Store | None = None

    @property
    def watched(self) -> list[str]:
        return [*self.spec.debias, *(self.spec.watch or ())]

    @cached_property
    def queries(self) -> dict[str, Store]:
        sources: dict[str, Any] = {source: source for source in self.spec.queries}
        sources |= {"texts": self.spec.texts} if self.spec.texts else {}
        embedded = [as_queries(each, self.store, model=self.model, progress=self.progress) for each in sources.values()]
        return dict(zip(short_names([name.removeprefix("queries:") for name in sources]), embedded, strict=True))

    @cached_property
    def identity(self) -> str:
        """A hash of the rows, any reference set, their labels, the model that embeds text, and any files of prompts."""
        checkpoint = checkpoint_at_hand(text_model := model_of(self.store, self.model))
        prompts = self.spec.prompts and file_digest(Path(self.spec.prompts))
        stores = [store_digest(store) for store in (self.store, self.reference_set) if store is not None]
        return digest(*stores, checkpoint.content if checkpoint else text_model, prompts)


def short_names(paths: Sequence[str]) -> list[str]:
    """The last part of each path, if that tells them apart."""
    names = [Path(path).name for path in paths]
    return names if len(set(names)) == len(names) else list(paths)


def store_digest(store: Store) -> str:
    labels = store.labels.assign(**{"": store.ids})
    return digest(store.embeddings, list(labels.columns), labels.to_csv(index=False))


@dataclass(frozen=True)
class Opened:
    """A data set whose files exist and whose columns are in order, and the models to run on it."""

    name: str
    spec: Dataset
    rows: Store | ImageSet
    models: list[str | None]

    def settings(self, skip_corrupt: bool, progress: bool) -> Iterator[Setting]:
        for model in self.models:
            store = as_gallery(self.rows, model=model, skip_corrupt=skip_corrupt, progress=progress)
            for concept, groups in self.spec.pseudo_labels.items():
                store = pseudo_label(
                    store, concept, groups, plain=self.spec.plain_guesses, model=model, progress=progress
                )
            others = self.spec.reference_set
            learned = others and as_gallery(others, model=model, skip_corrupt=skip_corrupt, progress=progress)
            yield Setting(self.name, self.spec, store, model, progress, learned or None)


def open_datasets(config: Config, models: Sequence[str], data: Path, beside: Path) -> tuple[list[Opened], list[str]]:
    """Each data set under each model, from ready embeddings where they exist; and what was skipped as missing."""

    def is_missing(source: str) -> bool:
        return not _is_named(source) and not Path(located(source, data)).exists()

    ready = {(r.images, model_at(r.model, beside)): r for r in config.ready if not is_missing(r.source)}
    opened, skipped = [], []
    for name, spec in config.datasets.items():
        if config.skip_missing and spec.reference_set and is_missing(spec.reference_set):
            skipped.append(f"The reference set of {name}: {located(spec.reference_set, data)} does not exist.")
            spec = spec.model_copy(update={"reference_set": None})
        wanted = [model_at(spec.model, beside)] if spec.model else list(models) or [DEFAULT_MODEL]
        for embeddings in filter(None, (ready.get((spec.source, model)) for model in wanted)):
            swap = embeddings.model_dump(exclude={"images"}) | {"images": spec.images or spec.source}
            swap |= {"id_column": None, "embedding_column": None}
            opened.append(open_dataset(name, spec.model_copy(update=swap), (), data, beside))
        if not (rest := [model for model in wanted if (spec.source, model) not in ready]):
            continue
        if config.skip_missing and is_missing(spec.source):
            under = "" if rest == wanted else f" under {', '.join(rest)}"
            skipped.append(f"The data set {name}{under}: {located(spec.source, data)} does not exist.")
        else:
            opened.append(open_dataset(name, spec, rest if models else (), data, beside))
    if not opened:
        raise InputError(
            f"{data} has none of the data sets ({', '.join(config.datasets)}). Name their folder with `data`."
        )
    return opened, skipped


def open_dataset(name: str, spec: Dataset, models: Sequence[str], data: Path, beside: Path) -> Opened:
    """Images, labels and embeddings are looked for under `data`, and the other files `beside` the config."""
    paths: dict[str, Any] = {"queries": [located(source, beside) for source in spec.queries]}
    for key in ("source", "labels", "images", "reference_set", "prompts", "classes"):
        if isinstance(path := getattr(spec, key), str):
            paths[key] = located(path, beside if key in ("prompts", "classes") else data)
    spec = spec.model_copy(update=paths)
    for path in (spec.prompts, spec.classes):
        if isinstance(path, str) and not Path(path).is_file():
            raise InputError(f"{path} does not exist. Paths of prompts and classes start from the config's folder.")
    for source in spec.queries:
        (load_store if is_embedded(source) else read_queries)(source)

    tied_model = spec.model and model_at(spec.model, beside)
    rows: Store | ImageSet
    if is_embedded(spec.source):
        rows = load_store(spec.source, spec.labels, id_column=spec.id_column, embedding_column=spec.embedding_column)
        if tied_model and not rows.model:
            checkpoint = checkpoint_at_hand(tied_model)
            model, revision = (checkpoint.name, checkpoint.revision) if checkpoint else (tied_model, None)
            rows = replace(rows, model=model, revision=revision)
        if len(models) > 1 and not rows.model:
            raise InputError(
                f"{spec.source} holds one model's embeddings, and there are several models. Name its model."
            )
        chosen = [tied_model or (models[0] if len(models) == 1 else rows.model)]
        model_of(rows, chosen[0])
    else:
        rows = open_images(spec.source, spec.labels, id_column=spec.id_column)
        chosen = [tied_model] if tied_model else [*models] or [DEFAULT_MODEL]
    rows = _recoded(_narrowed(rows, spec), spec)
    columns = [*rows.labels.columns, *spec.pseudo_labels]
    for concept in filter(None, [*spec.debias, *(spec.watch or ()), spec.task]):
        for part in [] if column_named(columns, concept) else re.split("[+:]", concept):
            if not column_named(columns, part, part + MODEL_LABELLED):
                raise InputError(f"{rows.name} has no column {part!r}. {choices(part, columns)}")
    return Opened(name, spec, rows, chosen)


def _matching(rows: Store | ImageSet, column: str, values: Sequence[str]) -> np.ndarray:
    codes, labels = pd.factorize(rows.labels[find_column(rows.labels, column, rows.name)])
    keys, wanted = [label_key(str(value)) for value in labels], set(map(label_key, values))
    if absent := [value for value in values if label_key(value) not in keys]:
        message = f"{rows.name}: no row has the {column} {some(list(map(repr, absent)))}."
        if len(absent) == len(values):
            raise InputError(f"{message} {choices(absent[0], map(str, labels))}")
        warn(message)
    return np.array([*(key in wanted for key in keys), False])[codes]


def _narrowed(rows: Store | ImageSet, spec: Dataset) -> Store | ImageSet:
    if not spec.only:
        return rows
    kept = np.flatnonzero(np.all([_matching(rows, *rule) for rule in spec.only.items()], axis=0))
    if not len(kept):
        raise InputError(f"{rows.name}: no row meets every rule under `only`. Remove one.")
    ids, labels = rows.ids[kept], rows.labels.iloc[kept].reset_index(drop=True)
    if isinstance(rows, Store):
        return replace(rows, ids=ids, labels=labels, embeddings=rows.embeddings[kept])
    read = rows.read
    return replace(rows, ids=ids, labels=labels, files=(), read=lambda row: read(kept[row]))


def _recoded(rows: Store | ImageSet, spec: Dataset) -> Store | ImageSet:
    for name, recoding in spec.recode.items():
        if taken := column_named(rows.labels.columns, name):
            raise InputError(f"{rows.name} has a column {taken!r} already. Give the recoded one another name.")
        guessed = column_named(rows.labels.columns, recoding.column + MODEL_LABELLED, recoding.column) or ""
        masks = np.array([_matching(rows, guessed or recoding.column, values) for values in recoding.groups.values()])
        if masks.sum(axis=0).max(initial=0) > 1:
            raise InputError(f"{rows.name}: recoding {name} puts a label into two groups. Keep it in one.")
        column = np.select(masks, [np.array(group, object) for group in recoding.groups], None)  # type: ignore[call-overload]
        if guessed.endswith(MODEL_LABELLED):
            name += MODEL_LABELLED
        rows = replace(rows, labels=rows.labels.assign(**{name: column}))
    return rows
