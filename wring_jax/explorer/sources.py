"""What the explorer shows: the user's stores and word vectors, and the demo's in place of any that are not given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from wring_jax import words
from wring_jax.audit.inputs.pseudo_labels import PseudoLabel, PseudoLabeller
from wring_jax.data import demo
from wring_jax.data.embedded import is_embedded
from wring_jax.data.store import Store
from wring_jax.data.text.prompts import described_concepts
from wring_jax.embedding.inputs import as_gallery, as_queries, model_of, with_model_of
from wring_jax.encoders.checkpoint import find_checkpoint
from wring_jax.errors import InputError
from wring_jax.explorer.collection import Collection
from wring_jax.explorer.search import Search
from wring_jax.explorer.word_runs import WordRunner
from wring_jax.files import digest, file_digest, shareable
from wring_jax.report.finding import describe_guesses

_SAMPLE = 1000  # the rows that a checksum reads


class ExplorerData(NamedTuple):
    collection: Collection
    word_runner: WordRunner
    first_view: str
    image_settings: dict[str, str]
    guessed: Sequence[str] = ()  # sentences on what the model labelled

    @property
    def settings(self) -> dict[str, str]:
        """What the server was started with. A link carries it, so that another server can say what differs."""
        vectors = self.word_runner.vectors
        checksum = digest(vectors.words[:_SAMPLE], vectors.matrix[:_SAMPLE])[:8]
        return self.image_settings | {"vectors": f"{vectors.name} ({len(vectors):,} words, checksum {checksum})"}


def open_sources(
    sources: Sequence[str] = (),
    *,
    labels: Path | None = None,
    text_column: str | None = None,
    queries: str | None = None,
    images: str | None = None,
    model: str | None = None,
    top_k: int | None = None,
    min_group: int | None = None,
    pseudo_label: PseudoLabel = None,
    prompts: Path | None = None,
    **columns: Any,
) -> ExplorerData:
    """Open at most one gallery and one set of word vectors. `columns` name a gallery table's ids and embeddings."""
    by_view = {
        "Images" if _is_gallery(source) or (text_column and source == sources[0]) else "Words": source
        for source in sources
    }
    if len(by_view) < len(sources):
        raise InputError(f"{', '.join(sources)}: two are of one kind. Give at most one gallery and one set of words.")
    if "Images" not in by_view and (labels or images):
        raise InputError("--labels and --images describe a gallery, and none is given. Name its store or .npy too.")
    labeller = PseudoLabeller.of(pseudo_label, prompts, described_concepts(prompts))
    vectors = words.load(by_view.get("Words", "demo"))
    vectors.name = Path(vectors.name).name  # messages have a narrow column
    if model:
        find_checkpoint(model)  # any download happens now, in the terminal
    if "Images" in by_view or not _is_demo_model(model):
        source = by_view.get("Images", demo.SOURCE)
        gallery = as_gallery(source, labels, model=model, progress=True, text_column=text_column, **columns)
        query_source = queries or ("queries:demo" if source == demo.SOURCE else None)
    else:
        gallery, query_source = demo.demo_gallery(), queries or demo.demo_queries()  # type: ignore[assignment]
    listed = None if query_source is None else as_queries(query_source, gallery, model=model, progress=True)
    gallery = gallery if listed is None else with_model_of(gallery, listed)
    guesses = labeller.label(gallery, model, progress=True)
    collection = Collection(Search(guesses.beside_labels(gallery), top_k, min_group), listed, images, model, prompts)
    first_view = next(iter(by_view), "Images")
    guessed = guesses.record(gallery)
    settings = _image_settings(collection, listed, prompts, guessed)
    return ExplorerData(collection, WordRunner(vectors), first_view, settings, describe_guesses(guessed))


def _image_settings(
    collection: Collection, listed: Store | None, prompts: Path | None, guessed: dict[str, Any]
) -> dict[str, str]:
    """All that decides a finding, apart from the controls. Files of one name may hold other rows or labels."""
    store, settings = collection.search.store, collection.settings
    labels = pd.util.hash_pandas_object(store.labels.astype(str)).to_numpy()
    rows = store.embeddings[:: max(1, len(store) // _SAMPLE)]
    return settings | {
        "model": shareable(settings["model"]),
        "prompts": settings["prompts"] + (f" (checksum {file_digest(prompts)[:8]})" if prompts else ""),
        "pseudo_label": "; ".join(f"{name}={','.join(guess['groups'])}" for name, guess in guessed.items()) or "none",
        "gallery_checksum": digest(rows, labels)[:8],
        "queries_checksum": "none" if listed is None else digest(list(map(str, listed.ids)), listed.embeddings)[:8],
    }


def _is_gallery(source: str) -> bool:
    path = Path(source).expanduser()
    if path.is_dir():
        return not (path / "config.json").exists()
    return source == demo.SOURCE or source.startswith("tfds:") or path.suffix == ".parquet" or is_embedded(source)


def _is_demo_model(model: str | None) -> bool:
    """Whether this model made the demo's embeddings. Any other must embed the demo's images again."""
    try:
        return model is None or bool(model_of(demo.demo_gallery(), model))
    except InputError:
        return False
