"""The benchmark of calls keeps up with the public names."""

import inspect

import typer

import wring_jax as wj
from benchmarks.calls.timing import CASES, ONE_SIZE, TARGETS
from wring_jax.cli.main import app


def test_every_public_function_and_command_has_a_case():
    parts = {"": wj} | {f"{name}.": getattr(wj, name) for name in ("metrics", "report", "theory", "words")}
    public = {
        prefix + name
        for prefix, part in parts.items()
        for name in part.__all__
        if callable(found := getattr(part, name)) and not inspect.isclass(found)
    }
    for name, command in typer.main.get_command(app).commands.items():
        public |= {f"wring {name} {inner}".strip() for inner in getattr(command, "commands", [""])}
    assert public - {part for name in CASES for part in name.split(", ")} == set()
    assert {*ONE_SIZE, *(name for name, _ in TARGETS)} <= set(CASES)
