"""`wring demo`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from wring_jax.cli import options
from wring_jax.cli.startup import start_jax
from wring_jax.files import refuse_existing


def command(
    out: options.OutFolder = Path("out/demo"),
    embed: Annotated[bool, typer.Option("--embed", help="Recompute the embeddings. It needs SigLIP.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a whole audit, offline, on images that the project draws."""
    overwrite = overwrite or _holds_demo(out)
    inputs = {name: out / f"{name}.parquet" for name in ("gallery", "queries")}
    outputs = [out / name for name in ("summary.csv", "results.parquet", "run.json", "report.html")]
    refuse_existing([*outputs, *inputs.values()], overwrite)
    start_jax()
    from wring_jax.audit.api import run_audit
    from wring_jax.data import demo
    from wring_jax.report import print_summary, save_audit

    print(f"Auditing SigLIP on {demo.IMAGES} cartoon characters. The images are drawn by a program.\n", flush=True)
    if embed:
        from wring_jax.embedding import pipeline

        sources = (demo.SOURCE, "queries:demo", "queries:vocabulary")
        gallery, queries, vocabulary = (pipeline.embed(source, progress=True) for source in sources)
    else:
        gallery, queries, vocabulary = demo.demo_gallery(), demo.demo_queries(), demo.demo_vocabulary()
    result = run_audit(
        gallery,
        queries,
        debias="background",
        top_k=100,
        bootstraps=50,
        frontier=True,
        scan=vocabulary,
        progress=True,
    )
    result.run["demo"] = True
    # The commands that apply a method then need no model. An audit saves its own queries.
    for name, path in inputs.items():
        result.run["inputs"][name]["name"] = str(path)
    save_audit(result, out, gallery=gallery, overwrite=overwrite)
    gallery.save(inputs["gallery"], overwrite)
    print_summary(result)
    print(f"Report: {out / 'report.html'}")


def _holds_demo(folder: Path) -> bool:
    """Whether the folder's audit is an earlier demo's, which is the only thing replaced unasked."""
    try:
        return json.loads((folder / "run.json").read_bytes())["demo"] is True
    except (OSError, ValueError, LookupError, TypeError):
        return False
