"""Labelled pairs of sentences, in the layouts of SNLI's and MultiNLI's files."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path

from wring_jax.errors import InputError, file_name, warn
from wring_jax.words.io.corpus import corpus_lines

LABELS = ("entailment", "neutral", "contradiction")
_COLUMNS = ("sentence1", "sentence2", "gold_label")
_LAYOUT = f"Pass tab-separated text under a header, or JSON lines (.jsonl), with the fields {', '.join(_COLUMNS)}."


def read_snli(path: str | Path) -> list[tuple[str, str, str]]:
    """Each row's premise, hypothesis and label. Rows labelled "-", on which the annotators disagreed, are left out."""
    path = Path(path).expanduser()
    lines = (line for line in corpus_lines(path) if line.strip())
    rows: Iterable[dict[str, str]]
    if ".jsonl" in path.name.lower():
        rows = map(json.loads, lines)
    else:  # SNLI's sentences hold unmatched quotation marks
        rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    pairs: list[tuple[str, str, str]] = []
    try:
        for row in rows:
            tidy = {name.strip(' "').lower(): value for name, value in row.items()}
            premise, hypothesis, label = (tidy[name].strip(' "') for name in _COLUMNS)
            if label.lower() not in (*LABELS, "-"):
                raise InputError(f"{path}, pair {len(pairs) + 1}: {label!r} is not one of {', '.join(LABELS)}.")
            pairs.append((premise, hypothesis, label.lower()))
    except (KeyError, AttributeError, json.JSONDecodeError, csv.Error) as error:
        raise InputError(f"{path}, pair {len(pairs) + 1}: its fields cannot be read. {_LAYOUT}") from error
    if not (labelled := [row for row in pairs if row[2] != "-"]):
        raise InputError(f"{path} has no labelled pairs. {_LAYOUT}")
    if len(labelled) < len(pairs):
        warn(f"{file_name(path)}: left out {len(pairs) - len(labelled):,} of {len(pairs):,} pairs with no label.")
    return labelled
