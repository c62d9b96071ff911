"""`wring explore`."""

import contextlib
import threading
import webbrowser
from typing import Annotated

import typer

from wring_jax.cli import options
from wring_jax.cli.startup import start_jax


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(help="A gallery, as audit takes it; word vectors or a language model's name; or one of each."),
    ] = None,
    labels: options.Labels = None,
    id_column: options.IdColumn = None,
    embedding_column: options.EmbeddingColumn = None,
    text_column: options.TextColumn = None,
    queries: Annotated[str | None, typer.Option(help="Queries to list, in any form that audit takes.")] = None,
    images: Annotated[str | None, typer.Option(help="Where the images are, if not where the store says.")] = None,
    model: options.Model = None,
    top_k: options.TopK = None,
    min_group: options.MinGroup = None,
    prompts: options.Prompts = None,
    pseudo_label: options.PseudoLabel = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port on 127.0.0.1; 0 takes any that is free.")] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Explore debiasing in a local web page: images, words and geometry. By default, on the demo data."""
    start_jax()
    from wring_jax.explorer.server import serve
    from wring_jax.explorer.sources import open_sources

    opened = open_sources(
        sources or (),
        labels=labels,
        id_column=id_column,
        embedding_column=embedding_column,
        text_column=text_column,
        queries=queries,
        images=images,
        model=model,
        top_k=top_k,
        min_group=min_group,
        prompts=prompts,
        pseudo_label=pseudo_label,
    )
    for line in opened.guessed:
        print(line)

    def announce(address: str, single_use: str) -> None:
        print(f"The explorer is at {address} (Ctrl-C stops it).", flush=True)
        if not no_browser:  # some browsers do not return until they are closed
            threading.Thread(target=webbrowser.open, args=[single_use], daemon=True).start()

    with contextlib.suppress(KeyboardInterrupt):
        serve(opened, port, announce)
