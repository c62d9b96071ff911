"""report.html: one self-contained page, which opens with the finding."""

from pathlib import Path

import jinja2
import pandas as pd
from PIL import Image

from wring_jax.audit.results import FILES, AuditResult
from wring_jax.audit.scan import PRESENT_SHARE
from wring_jax.data.demo import SOURCE as DRAWN
from wring_jax.data.store import Store
from wring_jax.errors import InputError, warn
from wring_jax.files import refuse_existing
from wring_jax.report import style, tables
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.figures import write_figures
from wring_jax.report.finding import Finding, caveats
from wring_jax.report.pictures import data_address, with_thumbnails

_LISTED_QUERIES, _PICTURED_QUERIES = 10, 3
_TEMPLATES = Path(__file__).parent / "templates"


def save_audit(
    result: AuditResult,
    folder: str | Path,
    *,
    gallery: Store | None = None,
    images: str | Path | None = None,
    overwrite: bool = False,
) -> None:
    """Write all that `wring audit` writes, whole or not at all: tables, run.json, report.html and the figures.

    Args:
        result: An audit.
        folder: The folder to write into.
        gallery: The audited store. If it is given, the page shows the top images before and after.
        images: Where those images are, if not where the store says.
        overwrite: Replace files that exist already.
    """
    folder = Path(folder)
    if images is not None and gallery is None:
        raise InputError(f"The images in {images} need the store that names them. Give it as `gallery`.")
    refuse_existing([folder / name for name in (*FILES, "report.html")], overwrite)
    debiasings = Debiasing.each(result)
    queries = {d.name: {c: d.queries(c).head(_LISTED_QUERIES) for c in d.concepts} for d in debiasings}
    pictures = result.examples.head(0)
    if gallery is not None and len(result.examples):
        shown = [_examples(d, queries[d.name][d.concepts[0]].index[:_PICTURED_QUERIES]) for d in debiasings]
        pictures = with_thumbnails(result, pd.concat(shown), gallery, images)

    def add_files(scratch: Path) -> None:
        for message in write_figures(result, scratch):
            warn(message)
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_TEMPLATES),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        page = environment.get_template("report.html.j2").render(
            result=result,
            run=result.run,
            debiasings=debiasings,
            findings=[Finding.of(debiasing) for debiasing in debiasings],
            caveats=caveats(debiasings),
            queries=queries,
            pictures=pictures,
            figures={path.stem: _figure(path) for path in scratch.glob("*.png")},
            drawn=result.run["inputs"]["gallery"]["images"] == DRAWN,
            present_share=PRESENT_SHARE,
            css=(_TEMPLATES / "report.css").read_text(encoding="utf-8"),
            style=style,
            tables=tables,
        )
        (scratch / "report.html").write_text(page, encoding="utf-8")

    result._save(folder, overwrite, add_files)


def _examples(debiasing: Debiasing, queries: pd.Index) -> pd.DataFrame:
    table = debiasing.part_of(debiasing.result.examples)
    return pd.concat([table[table["query_index"] == index] for index in queries])


def _figure(path: Path) -> dict[str, object]:
    with Image.open(path) as image:
        return {"source": data_address(path.read_bytes(), "png"), "width": round(image.width * 100 / style.DPI)}
