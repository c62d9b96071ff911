"""The names, signatures and flags that users' programs may rely on.

A line may be added to surface.txt (`python -m tests.test_surface` prints it anew), but none may be removed or changed.
"""

import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import typer

import wring_jax as wj
from wring_jax.cli.main import app


def parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        if parameter.name != "self" and not parameter.name.startswith("_"):
            yield f"{name}({place}: {parameter.name}{default})"


def python_lines(name, value):
    yield name
    if inspect.isclass(value):
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for member in sorted({*vars(value), *fields}):
            if not member.startswith("_"):
                yield f"{name}.{member}"
                if inspect.isfunction(getattr(value, member, None)):
                    yield from parameters(f"{name}.{member}", getattr(value, member))
    elif callable(value):
        yield from parameters(name, value)


def command_lines(name, command):
    yield name
    for option in command.params:
        yield from (f"{name} {flag}{' (required)' * option.required}" for flag in option.opts)
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(f"{name} {child}", subcommand)


def surface():
    modules = {"wj": wj} | {
        f"wj.{name}": getattr(wj, name) for name in ("methods", "metrics", "report", "theory", "words")
    }
    for prefix, module in modules.items():
        for name in sorted(module.__all__):
            yield from python_lines(f"{prefix}.{name}", getattr(module, name))
    for name in wj.methods.names():
        if (method := wj.methods.get(name)).__module__.startswith("wring_jax."):
            yield from (f"method {name}:{setting.name}" for setting in dataclasses.fields(method))
    yield from command_lines("wring", typer.main.get_command(app))


def test_the_surface_is_the_pinned_one():
    assert set(surface()) == set(Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines())


def test_help_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wring_jax", "--help"], capture_output=True, text=True
    )
    loaded = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert "audit" in ran.stdout
    assert "typer" in loaded
    assert not loaded & {"jax", "numpy", "pandas"}


if __name__ == "__main__":
    print("\n".join(surface()))
