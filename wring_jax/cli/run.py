"""`wring run`."""

from pathlib import Path
from typing import Annotated

import typer

from wring_jax.cli import options
from wring_jax.cli.startup import start_jax


def command(
    config: Annotated[Path, typer.Argument(help="A TOML file, such as those in experiments/.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Folder to write into. Default: out/NAME.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="Model to run in place of the config's; repeatable.")] = None,
    data: Annotated[
        Path | None, typer.Option(help="Folder that holds the data sets, in place of the config's.")
    ] = None,
    datasets: Annotated[list[str] | None, typer.Option(help="Run only these of the config's data sets: A,B.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Results a query, in place of the config's.")] = None,
    bootstraps: Annotated[int | None, typer.Option(help="Number of replicates, in place of the config's.")] = None,
    skip_corrupt: options.SkipCorrupt = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a grid of experiments from a config. A second run computes only what changed."""
    start_jax()
    from wring_jax.study.running import run_config

    study = run_config(
        config,
        out,
        models=model or (),
        data=data,
        datasets=options.comma_list(*datasets or ()),
        top_k=top_k,
        bootstraps=bootstraps,
        skip_corrupt=skip_corrupt,
        overwrite=overwrite,
        progress=True,
    )
    print(study)
