"""A case for each command, beside a plain script where there is one."""

import subprocess
import sys

from benchmarks.calls.functions import Make
from benchmarks.calls.inputs import REPLICATES, TEXT_MODEL, TOP_K, WORD_SETS, Inputs, Work, python, wring

_APPLY = """
import numpy as np
rows, queries = np.load("gallery.npy"), np.load("queries.npy")
labels = np.loadtxt("labels.csv", str, delimiter=",", skiprows=1, usecols=0)
means = np.stack([rows[labels == group].mean(axis=0) for group in np.unique(labels)])
np.save("plain.npy", queries - queries @ np.linalg.pinv(means) @ means)
"""
_WORDS = """
import numpy as np, pandas as pd
table = pd.read_csv("vectors.txt", sep=" ", header=None, index_col=0)
rows = table.to_numpy() / np.linalg.norm(table, axis=1, keepdims=True)
"""
_WEAT = """
leanings = rows[:16] @ (rows[16:24].mean(axis=0) - rows[24:32].mean(axis=0))
shuffled = np.random.default_rng(0).permuted(np.tile(leanings, (10_000, 1)), axis=1)
print(np.mean(shuffled[:, :8].sum(axis=1) > leanings[:8].sum()))
"""
_ECT = "print(np.corrcoef((rows[:16].reshape(2, 8, -1).mean(axis=1) @ rows[16:24].T).argsort().argsort()))"
_NEAREST = "print(np.argsort(-rows @ rows[0])[:10])"
_AXIS = "axis = np.linalg.svd(rows[:8] - rows[8:16])[2][0]\n"
_WRITE = "pd.DataFrame({}, table.index).to_csv('plain.txt', sep=' ', float_format='%.6f')"
_X, _Y, _A, _B = map(",".join, WORD_SETS)
_SEEDS, _SETS = f"--first {_X} --second {_Y}", f"--x {_X} --y {_Y} --a {_A} --b {_B}"
_FIT = "fit {0.gallery_files} --debias gender --method wring -o fix.safetensors --overwrite"


def _command(line: str, *plain: object) -> Make:
    """`line` may name the inputs' attributes, as in {0.corpus}."""
    return lambda given: (wring(line.format(given)), python(*plain) if plain else None)


def _on_words(name: str, options: str, plain: str | None = None) -> Make:
    return _command(f"words {name} {{0.vectors_file}} {options}", *(("-c", _WORDS + plain) if plain else ()))


def _fit_then_apply(given: Inputs) -> tuple[Work, Work]:
    fit, apply = wring(_FIT.format(given)), wring("apply fix.safetensors queries.npy -o edited.npy --overwrite")
    return lambda: (fit(), apply()), python("-c", _APPLY)


def _explore() -> None:
    """Until it serves."""
    command = [sys.executable, "-m", "wring_jax", "explore", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "http" in line)
        finally:
            server.terminate()


_BASELINE = "-m", "benchmarks.baseline", "gallery.npy", "labels.csv", "queries.npy", "gender", TOP_K, REPLICATES, "mean"
_OUT = "-o {} --overwrite".format
COMMANDS: dict[str, Make] = {
    "wring demo": _command(f"demo {_OUT('demo')}"),
    "wring embed": _command(f"embed {{0.phrases}} {_OUT('phrases.parquet')}"),
    "wring audit": _command(
        f"audit {{0.gallery_files}} --queries queries.npy --debias gender --top-k {TOP_K} {_OUT('audit')}", *_BASELINE
    ),
    "wring run": _command(f"run {{0.config}} {_OUT('run')}", *_BASELINE),
    "wring classify": _command(
        f"classify {{0.gallery_files}} --task kind --classes {{0.classes_file}} --debias gender {_OUT('classified')}"
    ),
    "wring fit, wring apply": _fit_then_apply,
    "wring export": _command(f"export {{0.debiaser_file}} --format onnx --edit-named {_OUT('edit.onnx')}"),
    "wring explore": lambda given: (_explore, None),
    "wring verify": _command("verify"),
    "wring synthetic": _command(f"synthetic {_OUT('studies')}"),
    "wring words lists": _command("words lists"),
    "wring words weat": _on_words("weat", _SETS, _WEAT),
    "wring words ect": _on_words("ect", f"--x {_X} --y {_Y} --probes {_A}", _ECT),
    "wring words neighbours": _on_words("neighbours", "w0", _NEAREST),
    "wring words analogy": _on_words("analogy", "w0 w1 w2", _NEAREST),
    "wring words residual": _on_words("residual", _SEEDS),
    "wring words subspace": _on_words("subspace", _SEEDS, _AXIS),
    "wring words debias": _on_words(
        "debias",
        f"--method projection {_SEEDS} {_OUT('debiased.txt')}",
        _AXIS + _WRITE.format("rows - np.outer(rows @ axis, axis)"),
    ),
    "wring words audit": _on_words("audit", f"{_SEEDS} {_SETS} --watch="),
    "wring words convert": _on_words("convert", _OUT("converted.vec"), _WRITE.format("rows")),
    "wring words seat": _command(f"words seat {TEXT_MODEL} --test caliskan-6"),
    "wring words debias-model": _command(
        f"words debias-model {TEXT_MODEL} --method projection --first he --second she {_OUT('fair')}"
    ),
    "wring words balance": _command(f"words balance {{0.corpus}} {_OUT('balanced.txt')}"),
    "wring words train": _command(f"words train {{0.corpus}} {_OUT('trained.vec')}"),
    "wring words nli": _command("words nli {0.entailment_model} --sample 50"),
}
