"""Finding a model's files, and naming their content. Nothing here loads a model."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from wring_jax.encoders import DEFAULT_MODEL, InMemory
from wring_jax.errors import InputError
from wring_jax.files import atomic_write, cache_folder, file_digest

SETTINGS = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "spiece.model",
    "vocab.json",
    "merges.txt",
)
_SHARD_INDEX = "model.safetensors.index.json"
# By exact name, best first: LAION's repositories also hold open_clip files, whose keys differ.
_DOWNLOADS = (["model.safetensors"], [_SHARD_INDEX, "model-*-of-*.safetensors"], ["flax_model.msgpack"])
# By the prefix of their classes in transformers.
_TOKENIZERS = {"CLIP": [["tokenizer.json"], ["vocab.json", "merges.txt"]], "Siglip": [["spiece.model"]]}
_TOKENIZERS["Siglip2"] = [["tokenizer.json"]]
_PREPROCESSORS = [["preprocessor_config.json"], ["processor_config.json"]]
# A sentence-transformers model lists its parts, each in a folder: 0_CLIPModel, 1_Pooling and so on.
_MODULES = "modules.json"
_CLIP_MODULE = "0_CLIPModel"
_ROUTER = "router_config.json"
_MODULE_SETTINGS = ("sentence_*_config.json", "config_sentence_transformers.json", "vocab.txt", "*.model", _ROUTER)
_PART_SETTINGS = ("*.json", "*.txt", "*.model")
_PART_FOLDERS = "*[0-9]_*"  # on the Hub, where * also matches a slash: 1_Pooling, or a Router's query_0_Dense
SENTENCE = "sentence-transformers"
IMAGE_TOWER = "~"  # in the revision of a store of images, the digest of that tower follows it
EDITED = "edited"  # the origin of weights that were changed in memory
_OPEN_CLIP = "open_clip_config.json"
_SETTLED_NANOSECONDS = 2_000_000_000


@dataclass(frozen=True)
class Checkpoint:
    """`revision` reads ORIGIN+WEIGHTS.SETTINGS: the Hub commit or "local", and digests of the two kinds of file."""

    name: str
    revision: str
    family: str
    folder: Path
    weights: tuple[Path, ...]
    tokenizer: str = ""

    @property
    def content(self) -> str:
        """Equal for two checkpoints whose files are equal, wherever they lie."""
        return content_of(self.revision)


def content_of(revision: str | None) -> str:
    """The part of a revision that names the model's files."""
    return (revision or "").partition("+")[2].partition(IMAGE_TOWER)[0]


def weights_digest(revision: str | None) -> str | None:
    """The part of a revision that names the weights, if it has one."""
    return content_of(revision).partition(".")[0] or None


def find_checkpoint(model: str | Path | InMemory) -> Checkpoint:
    """A local folder, or else a Hugging Face model, which is downloaded if this machine lacks it."""
    if checkpoint := checkpoint_at_hand(model):
        if checkpoint.revision.startswith(f"{EDITED}+"):
            raise InputError(
                f"`model` has changed weights, and this reads a model's files. Give the name {checkpoint.name}, or a "
                "folder that holds the new weights."
            )
        return checkpoint
    if Path(str(model)).expanduser().is_file():
        raise InputError(
            f"{model} is one file, as open_clip saves, and a model is a folder in transformers' format. Give that."
        )
    folder = _download(str(model))
    return _describe(str(model), folder, origin=folder.name)


def checkpoint_at_hand(model: str | Path | InMemory) -> Checkpoint | None:
    """The checkpoint, if it can be had without the network."""
    if isinstance(model, InMemory):
        return model._snapshot().checkpoint
    if (folder := Path(model).expanduser()).is_dir():
        return _describe(str(folder.resolve()), folder.resolve(), origin="local")
    from huggingface_hub import try_to_load_from_cache

    try:
        for file in ("config.json", _MODULES):
            if isinstance(cached := try_to_load_from_cache(str(model), file), str):
                return _describe(str(model), Path(cached).parent, origin=Path(cached).parent.name)
    except ValueError:
        pass  # Not a Hub name, or only partly downloaded. Downloading will mend it or say why.
    return None


def fetch(name: str, patterns: list[str], revision: str | None = None) -> Path:
    """Download a model's matching files. With no connection, the client falls back on its cache."""
    from huggingface_hub import snapshot_download

    try:
        return Path(str(snapshot_download(name, revision=revision, allow_patterns=patterns)))
    except Exception as error:  # The client raises its own errors, its HTTP library's and the disk's.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} is not a file or a folder, and could not be downloaded from Hugging Face ({cause}). Check the "
            "name and the connection, or copy the model's files into a local folder and pass that folder instead."
        ) from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers, which would warn about token ids that SigLIP's config names and never uses."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _download(name: str) -> Path:
    parts = [f"{_PART_FOLDERS}/{pattern}" for pattern in _PART_SETTINGS]
    folder = fetch(name, [*SETTINGS, _MODULES, _OPEN_CLIP, *_MODULE_SETTINGS, *parts])
    family, _, root = _inspect(name, folder)  # What the small files can refuse costs no download of weights.
    inner = "" if root == folder else f"{root.name}/"
    for patterns in _DOWNLOADS[:2] if family == SENTENCE else _DOWNLOADS:
        modules = [f"{_PART_FOLDERS}/model*.safetensors"] if family == SENTENCE else []
        fetch(name, [inner + pattern for pattern in patterns] + modules, revision=folder.name)
        if (root / patterns[0]).is_file():
            break
    return folder


def _describe(name: str, folder: Path, origin: str) -> Checkpoint:
    family, tokenizer, root = _inspect(name, folder)
    patterns = (*SETTINGS, _MODULES, *_MODULE_SETTINGS) if family == SENTENCE else SETTINGS
    parts = sorted(_part_folders(root)) if family == SENTENCE else []
    settings = [path for pattern in patterns for path in sorted(root.glob(pattern))]
    settings += [path for pattern in _PART_SETTINGS for part in parts for path in sorted(part.glob(pattern))]
    settings = list(dict.fromkeys(settings))
    # A part with only a pickle counts, so that it is refused.
    weighted = [part for part in (root, *parts) if any(part.glob("*.safetensors")) or any(part.glob("pytorch_*.bin"))]
    weights = [path for part in weighted or [root] for path in _weight_files(name, part)]
    revision = f"{origin}+{_joint_digest(weights)}.{_joint_digest(settings)}"
    return Checkpoint(name, revision, family, root, tuple(weights), tokenizer)


def _inspect(name: str, folder: Path) -> tuple[str, str, Path]:
    """The family, the tokenizer and the folder of the model's own files, from its small files alone."""
    root = folder / _CLIP_MODULE if (folder / _CLIP_MODULE).is_dir() else folder
    config, modular = root / "config.json", (folder / _MODULES).is_file()
    if not modular and not (config.is_file() and b'"model_type"' in config.read_bytes()):
        _refuse_open_clip(name, folder)
    family = SENTENCE if modular and not config.is_file() else str(_json_field(config, "model_type"))
    if family not in ("clip", "siglip"):
        if not modular:
            raise InputError(
                f"{name} is a {family!r} model. Use a CLIP or SigLIP one, such as {DEFAULT_MODEL}, or for text alone "
                "one saved by sentence-transformers."
            )
        if find_spec("sentence_transformers") is None:
            raise InputError(f"{name} needs sentence-transformers. Install it: pip install 'wring_jax[text]'")
        return SENTENCE, "", folder
    tokenizer = "CLIP" if family == "clip" else "Siglip2" if _has_gemma_tokenizer(root) else "Siglip"
    # Given no vocabulary, transformers would build an empty tokenizer without a word of warning.
    for options in (_TOKENIZERS[tokenizer], _PREPROCESSORS):
        if not any(all((root / file).is_file() for file in files) for files in options):
            raise InputError(f"{name} has no {options[0][0]}. Copy all of the model's files into the folder.")
    return family, tokenizer, root


def _refuse_open_clip(name: str, folder: Path) -> None:
    if any(folder.glob("open_clip_*")):
        raise InputError(
            f"{name} is in open_clip's format, which is not read. Use a copy in transformers' format, with config.json "
            "and model.safetensors; or embed with open_clip yourself, and give the arrays."
        )


def _has_gemma_tokenizer(folder: Path) -> bool:
    """Whether this is SigLIP 2. Its files name GemmaTokenizer, which would not lower-case text as training did."""
    path = folder / "tokenizer_config.json"
    if (folder / "spiece.model").is_file() or not path.is_file():
        return False
    return str(_json_field(path, "tokenizer_class")).startswith(("Gemma", "Siglip2"))


def _part_folders(folder: Path) -> set[Path]:
    """The folders of a sentence-transformers model's parts, and of the parts within those, such as a Router's."""
    names = [path.name for path in folder.glob("[0-9]_*")]
    for file in (_MODULES, _ROUTER, "config.json"):  # early Routers list their parts in the last
        with suppress(OSError, ValueError, KeyError, TypeError):
            listing = json.loads((folder / file).read_bytes())
            names += [part["path"] for part in listing] if file == _MODULES else listing["types"]
    below = (folder / str(name) for name in names if ".." not in str(name))
    parts = {part for part in below if part.is_dir() and folder in part.parents}
    return parts.union(*map(_part_folders, parts))


def _json_field(path: Path, field: str) -> object:
    try:
        return json.loads(path.read_bytes())[field]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is missing, or is not JSON with a {field!r}. "
            "A model folder holds the files of a Hugging Face CLIP or SigLIP repository."
        ) from error


def _weight_files(name: str, folder: Path) -> list[Path]:
    path = next((folder / file for file, *_ in _DOWNLOADS if (folder / file).is_file()), None)
    if path is None:
        if not (folder / "pytorch_model.bin").is_file():
            _refuse_open_clip(name, folder)
        raise InputError(
            f"{name} has no model.safetensors or flax_model.msgpack. A pytorch_model.bin is a pickle, and is never "
            "read: convert it with transformers' AutoModel.from_pretrained(NAME).save_pretrained(FOLDER), copy the "
            "tokenizer and preprocessor files there, and pass that folder as `model`."
        )
    if path.name != _SHARD_INDEX:
        return [path]
    listed = _json_field(path, "weight_map")
    shards = sorted({folder / str(file) for file in listed.values()}) if isinstance(listed, dict) else []
    if not shards or not all(shard.is_file() for shard in shards):
        raise InputError(f"{name} lacks some of the files that {_SHARD_INDEX} lists. Copy them all into the folder.")
    return shards


def _joint_digest(paths: list[Path]) -> str:
    return hashlib.sha256(" ".join(map(_remembered_digest, paths)).encode()).hexdigest()[:16]


def _remembered_digest(path: Path) -> str:
    """Hash a large file once for as long as its change time, which no program can set, stays the same."""
    status = path.stat()
    # A file that changed just now could change again within one tick of the clock.
    if status.st_size < 2**24 or time.time_ns() - status.st_ctime_ns < _SETTLED_NANOSECONDS:
        return file_digest(path)
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
    return remembered(os.fsencode(path.resolve()) + stamp, lambda: file_digest(path))


def remembered(key: bytes, compute: Callable[[], str]) -> str:
    """A digest that is slow to compute, kept in the cache under `key`."""
    memo = cache_folder("digests") / hashlib.sha256(key).hexdigest()
    if not memo.is_file():
        with atomic_write(memo) as scratch:
            scratch.write_text(compute())
    return memo.read_text()
