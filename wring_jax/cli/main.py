"""The `wring` command: its subcommands, and how errors and warnings reach the user."""

import sys
import warnings
from importlib import import_module
from typing import Annotated, Any

import typer

from wring_jax import __version__
from wring_jax.errors import InputError, WringWarning, collect_warnings

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_COMMANDS = "demo embed audit fit apply export classify run synthetic verify explore words"

for _name in _COMMANDS.split():
    _command = import_module(f"wring_jax.cli.{_name}").command
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command(_name)(_command)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Measure the bias of vision-language and word embeddings, remove it, and see what else moved."""
    if version:
        print(__version__)
        raise typer.Exit


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    print(f"{'Warning' if category is WringWarning else category.__name__}: {message}", file=sys.stderr)


def run() -> None:
    """The installed command."""
    main()


def main(arguments: list[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            with collect_warnings():
                app(arguments, prog_name="wring")
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            remedy = "Check the path, its permissions and the free space, then run the command again."
            print(f"Error: {where}{error.strerror or error}. {remedy}", file=sys.stderr)
            sys.exit(2)
