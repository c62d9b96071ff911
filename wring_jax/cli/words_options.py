"""The options that the word commands share, and the word lists that users type."""

import json
import math
import re
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from wring_jax.cli import startup
from wring_jax.cli.options import comma_list
from wring_jax.errors import InputError

Vectors = Annotated[
    str, typer.Argument(help="GloVe, word2vec, .vec or CSV file, a Hugging Face model's name or folder, or 'demo'.")
]
Limit = Annotated[int | None, typer.Option(min=1, help="Read only the first N words.")]
DropMissing = Annotated[bool, typer.Option("--drop-missing", help="Leave out unknown words, and list them.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Count = Annotated[int, typer.Option("--top-k", "-k", min=1, help="How many words to show.")]
Targets = Annotated[str, typer.Option(help="Target words.")]
Attributes = Annotated[str, typer.Option(help="Attribute words.")]
Method = Annotated[str, typer.Option(help="projection (or lp), hard, inlp, oscar, wring or wring-nearest.")]
First = Annotated[list[str], typer.Option(help="The first group's seeds. Repeat it to remove several concepts.")]
Second = Annotated[list[str] | None, typer.Option(help="The second group's seeds, once for each --first.")]
More = Annotated[list[str] | None, typer.Option(help="A further group of a single concept. Repeat it for each.")]
Subspace = Annotated[
    str | None, typer.Option(help="two-means, pca, paired-pca or classifier. By default the method chooses.")
]
Components = Annotated[int, typer.Option(min=1, help="How many axes either PCA keeps.")]
Classifier = Annotated[str, typer.Option(help="svm or logistic.")]
Other = Annotated[str, typer.Option(help="OSCaR's second concept, fitted by PCA.")]
Keep = Annotated[str | None, typer.Option(help="Words that hard debiasing does not neutralise. Default: the seeds.")]
Equalize = Annotated[str, typer.Option(help="Pairs that hard debiasing equalises.")]
Rounds = Annotated[int, typer.Option(min=1, help="The most rounds of INLP.")]
Normalize = Annotated[bool, typer.Option(help="Scale every row to unit length first.")]
Format = Annotated[str | None, typer.Option(help="glove, word2vec or binary. By default .bin and .vec choose it.")]


def is_model(source: str) -> bool:
    return source != "demo" and not Path(source).expanduser().is_file()


def library(start: bool = True) -> ModuleType:
    """Work in NumPy on a file need not `start` JAX, which would take longer than the work."""
    if start:
        startup.start_jax()
    from wring_jax import words

    return words


def _entries(text: str, in_line: str) -> list[Any]:
    """A shipped list's entries, or else the typed or saved ones. `in_line` matches what separates them in a file."""
    from wring_jax.words.io.wordlists import PADDING, saved_list, word_list

    if text.startswith("list:"):
        return list(word_list(text.removeprefix("list:")))
    if text.startswith("file:"):
        lines = saved_list(Path(text.removeprefix("file:")).expanduser())
        return [entry for line in lines for cell in re.split(in_line, line) if (entry := cell.strip(PADDING))]
    return comma_list(text)


def typed_words(text: str) -> list[str]:
    return [word for entry in _entries(text, "[,;\t]") for word in ([entry] if isinstance(entry, str) else entry)]


def typed_pairs(text: str) -> list[tuple[str, str]]:
    pairs = []
    for entry in _entries(text, "\n"):
        pair = entry
        if isinstance(entry, str):
            pair = re.split(r'[\s:,;"]+', entry)
            pair = entry.split("-") if len(pair) == 1 else pair
        if len(pair) != 2 or not all(pair):
            raise InputError(
                f"{entry!r} is not a pair of words. Write pairs as he:she,boy:girl, or one a line in a file."
            )
        pairs.append((pair[0], pair[1]))
    return pairs


def concepts(first: list[str], second: list[str] | None, more: list[str] | None, **settings: Any) -> list[Any]:
    if second and len(second) != len(first):
        raise InputError(f"There are {len(first)} of --first and {len(second)} of --second. Give one for each concept.")
    if more and len(first) > 1:
        raise InputError("--more belongs to a single concept. Give --first once, or use Concept(more=...) in Python.")
    groups = [typed_words(group) for group in more or ()]
    return [
        library().Concept(typed_words(one), typed_words(two), more=groups, **settings)
        for one, two in zip_longest(first, second or (), fillvalue="")
    ]


def method_options(other: str, keep: str | None, equalize: str) -> dict[str, Any]:
    return {
        "other": typed_words(other),
        "keep": None if keep is None else typed_words(keep),
        "equalize": typed_pairs(equalize),
    }


def show(values: dict[str, Any], as_json: bool) -> None:
    if as_json:
        undefined = [name for name, value in values.items() if isinstance(value, float) and math.isnan(value)]
        print(json.dumps(values | dict.fromkeys(undefined)))
        return
    for name, value in values.items():
        print(f"{name:<24}{format(value, '.6g') if isinstance(value, float) else value}")
