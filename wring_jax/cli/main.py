"""The `wring` command: its subcommands, and how errors and warnings reach the user."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, Any

import typer

from wring_jax import __version__
from wring_jax.errors import HostLost, InputError, WringWarning, collect_warnings
from wring_jax.frames import with_room_for_frames
from wring_jax.report.wording import printing_anything, with_flags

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


def _with_flags(message: object, arguments: Iterable[str]) -> str:
    """A message with the flags of the subcommand that a command line names, in place of Python's arguments."""
    command: Any = typer.main.get_command(app)
    for word in arguments:
        if word not in getattr(command, "commands", ()):
            break
        command = command.commands[word]
    flags = (flag for parameter in command.params for flag in parameter.opts if flag.startswith("--"))
    return with_flags(message, {flag[2:].replace("-", "_") for flag in flags})


@with_room_for_frames
def run() -> None:
    """The installed command."""
    # Importing and tracing make millions of objects that stay. Searching them for cycles, and again at exit, is slow.
    gc.set_threshold(3_000_000)
    atexit.register(gc.freeze)
    main()


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments

    def show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        title = "Warning" if category is WringWarning else category.__name__
        print(f"{title}: {_with_flags(message, words)}", file=sys.stderr)

    with warnings.catch_warnings(), printing_anything():
        warnings.showwarning = show_warning
        try:
            with collect_warnings():
                app(arguments, prog_name="wring")
        except InputError as error:
            print(f"Error: {_with_flags(error, words)}", file=sys.stderr)
            sys.exit(2)
        except HostLost as error:
            print(f"Error: {error}", file=sys.stderr, flush=True)
            os._exit(4)  # an orderly exit would wait for the other hosts
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            remedy = "Check the path, its permissions and the free space, then run the command again."
            print(f"Error: {where}{error.strerror or error}. {remedy}", file=sys.stderr)
            sys.exit(2)
