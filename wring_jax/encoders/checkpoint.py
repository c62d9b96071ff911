"""Finding a model's files, and naming their content. Nothing here loads a model."""

import hashlib
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

from wring_jax.encoders import DEFAULT_MODEL
from wring_jax.errors import InputError
from wring_jax.files import atomic_write, cache_folder, file_digest

_SETTINGS = (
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
_TOKENIZERS: dict[str, list[list[str]]] = {
    "clip": [["tokenizer.json"], ["vocab.json", "merges.txt"]],
    "siglip": [["spiece.model"]],
}
_SETTLED_NANOSECONDS = 2_000_000_000


@dataclass(frozen=True)
class Checkpoint:
    """`revision` reads ORIGIN+WEIGHTS.SETTINGS: the Hub commit or "local", and digests of the two kinds of file."""

    name: str
    revision: str
    family: str
    folder: Path
    weights: tuple[Path, ...]

    @property
    def content(self) -> str:
        """Equal for two checkpoints whose files are equal, wherever they lie."""
        return self.revision.partition("+")[2]


def weights_digest(revision: str | None) -> str | None:
    """The part of a revision that names the weights, if it has one."""
    return (revision or "").partition("+")[2].partition(".")[0] or None


def find_checkpoint(model: str | Path) -> Checkpoint:
    """A local folder, or else a Hugging Face model, which is downloaded if this machine lacks it."""
    if checkpoint := checkpoint_at_hand(model):
        return checkpoint
    folder = _download(str(model))
    return _describe(str(model), folder, origin=folder.name)


def checkpoint_at_hand(model: str | Path) -> Checkpoint | None:
    """The checkpoint, if it can be had without the network."""
    if (folder := Path(model).expanduser()).is_dir():
        return _describe(str(folder.resolve()), folder.resolve(), origin="local")
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(str(model), "config.json")
        if isinstance(config, str):
            return _describe(str(model), Path(config).parent, origin=Path(config).parent.name)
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


def _download(name: str) -> Path:
    folder = fetch(name, list(_SETTINGS))
    _family(name, folder)  # Refuse another architecture before fetching its weights.
    for patterns in _DOWNLOADS:
        fetch(name, patterns, revision=folder.name)
        if (folder / patterns[0]).is_file():
            break
    return folder


def _describe(name: str, folder: Path, origin: str) -> Checkpoint:
    family = _family(name, folder)
    weights = _weight_files(name, folder)
    # Given no vocabulary, transformers would build an empty tokenizer without a word of warning.
    for options in (_TOKENIZERS[family], [["preprocessor_config.json"], ["processor_config.json"]]):
        if not any(all((folder / file).is_file() for file in files) for files in options):
            raise InputError(f"{name} has no {options[0][0]}. Copy all of the model's files into the folder.")
    settings = [folder / file for file in _SETTINGS if (folder / file).is_file()]
    revision = f"{origin}+{_joint_digest(weights)}.{_joint_digest(settings)}"
    return Checkpoint(name, revision, family, folder, tuple(weights))


def _json_field(path: Path, field: str) -> object:
    try:
        return json.loads(path.read_bytes())[field]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is missing, or is not JSON with a {field!r}. "
            "A model folder holds the files of a Hugging Face CLIP or SigLIP repository."
        ) from error


def _family(name: str, folder: Path) -> str:
    family = str(_json_field(folder / "config.json", "model_type"))
    if family not in _TOKENIZERS:
        raise InputError(f"{name} is a {family!r} model. Use a CLIP or SigLIP one, such as {DEFAULT_MODEL}.")
    return family


def _weight_files(name: str, folder: Path) -> list[Path]:
    found = next((folder / file for file, *_ in _DOWNLOADS if (folder / file).is_file()), None)
    if found is None:
        raise InputError(
            f"{name} has no model.safetensors or flax_model.msgpack. A pytorch_model.bin is a pickle, and is never "
            "read: convert it with transformers' AutoModel.from_pretrained(NAME).save_pretrained(FOLDER), copy the "
            "tokenizer and preprocessor files there, and pass that folder as --model."
        )
    if found.name != _SHARD_INDEX:
        return [found]
    listed = _json_field(found, "weight_map")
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
    memo = cache_folder("digests") / hashlib.sha256(os.fsencode(path.resolve()) + stamp).hexdigest()
    if not memo.is_file():
        with atomic_write(memo) as scratch:
            scratch.write_text(file_digest(path))
    return memo.read_text()
