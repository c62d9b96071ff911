"""The token table of a Hugging Face model: reading it, and saving the model with another. PyTorch is not needed."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401 (gives NumPy the bfloat16 that checkpoints hold)
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from wring_jax.encoders.checkpoint import fetch
from wring_jax.errors import InputError
from wring_jax.files import atomic_folder
from wring_jax.words.io.vectors import WordVectors

_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
_SETTINGS = ("*.json", "*.txt", "*.model")
# The layers that sentence-transformers puts after the encoder, such as 1_Pooling and 2_Dense.
_MODULES = ("[1-9]*_*/*.*",)
_TABLE = re.compile(
    r"(^|\.)(word_embeddings?|shared|embed_tokens|wte|token_embedding|tok_embeddings|embed_in)\.weight$"
)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def model_folder(model: str | Path) -> Path:
    """A local folder, or else a Hugging Face model's, with its settings and its safetensors weights."""
    if not (folder := Path(model).expanduser()).is_dir():
        folder = fetch(str(model), [*_WEIGHTS, *_SETTINGS, *_MODULES])
    if not (folder / "config.json").is_file() or not _matching(folder, _WEIGHTS):
        raise InputError(
            f"{model} lacks config.json or model.safetensors. Pass a whole model. A pytorch_model.bin is a pickle, "
            "and is never read: convert it with transformers' save_pretrained."
        )
    return folder


@dataclass(frozen=True)
class TokenTable:
    """A model's input vectors, as stored, and the rows of the tokens that are whole words."""

    name: str
    folder: Path
    matrix: np.ndarray
    words: dict[int, str]

    def whole_words(self) -> WordVectors:
        return WordVectors(self.words.values(), self.matrix[list(self.words)], name=f"the token table of {self.name}")

    def every_token(self) -> WordVectors:
        return WordVectors([self.words.get(row, f"piece {row}") for row in range(len(self.matrix))], self.matrix)

    def copy_files(self) -> list[Path]:
        """The model's files, relative to its folder."""
        modules = _MODULES if (self.folder / "modules.json").is_file() else ()
        return [path.relative_to(self.folder) for path in _matching(self.folder, _SETTINGS + _WEIGHTS + modules)]

    def save_model(self, matrix: np.ndarray, out: Path) -> None:
        """Copy the model, with `matrix` in place of the table and of every layer that is tied to it."""
        with atomic_folder(out, last="config.json") as scratch:
            for path in self.copy_files():
                if path.suffix != ".safetensors" or path.parent.name:
                    (scratch / path.parent).mkdir(exist_ok=True)
                    shutil.copyfile(self.folder / path, scratch / path)
                    continue
                with safe_open(self.folder / path, "np") as file:
                    tensors, metadata = {key: file.get_tensor(key) for key in file.offset_keys()}, file.metadata()
                tied = {
                    key: matrix.astype(old.dtype) for key, old in tensors.items() if np.array_equal(old, self.matrix)
                }
                try:
                    save_file(tensors | tied, scratch / path, metadata)
                except SafetensorError as error:
                    raise InputError(f"{out} could not be written ({error}). Check the free space.") from error


def _whole_words(folder: Path, name: str, rows: int) -> dict[int, str]:
    """A token is a whole word if its text, in the middle of a sentence, comes back as that token alone."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: its tokenizer cannot be read ({error}). Copy all of the model's files.") from error
    ids = sorted({row for row in tokenizer.get_vocab().values() if row < rows} - set(tokenizer.all_special_ids))
    texts = [tokenizer.convert_tokens_to_string([token]).strip() for token in tokenizer.convert_ids_to_tokens(ids)]
    lead, *again = tokenizer(["a", *(f"a {text}" for text in texts)], add_special_tokens=False)["input_ids"]
    round_trips = zip(ids, texts, again, strict=True)
    if words := {row: text for row, text, back in round_trips if back == [*lead, row] and len(text.split()) == 1}:
        return words
    raise InputError(f"{name}: its tokenizer has no whole words. Copy the model's vocabulary files into the folder.")


def read_token_table(model: str | Path) -> TokenTable:
    folder = model_folder(model)
    for path in _matching(folder, _WEIGHTS):
        try:
            with safe_open(path, "np") as file:
                keys = sorted(filter(_TABLE.search, file.keys()), key=lambda key: "decoder" in key)
                matrix = file.get_tensor(keys[0]) if keys else None
        except SafetensorError as error:
            raise InputError(f"{path} cannot be read as weights ({error}). Download it again.") from error
        if matrix is not None:
            return TokenTable(str(model), folder, matrix, _whole_words(folder, str(model), len(matrix)))
    raise InputError(f"{model} has no token table under a known name. In Python, pass WordVectors(words, array).")
