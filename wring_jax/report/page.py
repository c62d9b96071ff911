"""report.html: one self-contained page, which opens with the finding."""

import re
from pathlib import Path

import jinja2
import pandas as pd
from markupsafe import Markup

from wring_jax import formatting
from wring_jax.audit.result import FILES, AuditResult
from wring_jax.audit.scan import PRESENT_SHARE
from wring_jax.data.demo import SOURCE as DRAWN
from wring_jax.data.store import Store
from wring_jax.errors import InputError, collect_warnings
from wring_jax.files import refuse_existing, shareable
from wring_jax.report import finding, recommendation, style, tables
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.figures import MOST_SCANS, write_figures
from wring_jax.report.pictures import PROBES, data_address, with_thumbnails
from wring_jax.report.wording import with_flags

_PICTURED_QUERIES = 3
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
    if images is not None and gallery is None:
        raise InputError(f"The images in {images} need the store that names them. Give it as `gallery`.")
    refuse_existing([Path(folder) / name for name in (*FILES, "report.html")], overwrite)
    debiasings = Debiasing.each(result)

    def add_files(scratch: Path) -> None:
        with collect_warnings() as warned:
            pictures = result.examples.head(0)
            if gallery is not None and len(result.examples):
                pictures = with_thumbnails(result, pd.concat(map(_examples, debiasings)), gallery, images)
            panels = write_figures(result, scratch)
        page = _template().render(
            run=result.run,
            debiasings=debiasings,
            findings={debiasing.name: finding.Finding.of(debiasing, shareable) for debiasing in debiasings},
            notes=list(dict.fromkeys([*finding.caveats(result.run), *map(with_flags, warned)])),
            pictures=pictures,
            panels={name: [data_address(svg, "svg+xml") for svg in each] for name, each in panels.items()},
            intervals=debiasings[0].has_intervals,
            scanned=(scratch / "scan.png").exists(),
            drawn=result.run["inputs"]["gallery"]["images"] == DRAWN,
        )
        (scratch / "report.html").write_text(page, encoding="utf-8")

    result._save(Path(folder), overwrite, add_files)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # which would take longer than rendering does
    )
    environment.filters |= {"breakable": _breakable, "shareable": shareable}
    environment.globals |= {"formatting": formatting, "style": style, "tables": tables}
    environment.globals |= {"finding": finding, "recommendation": recommendation}
    environment.globals |= {"PRESENT_SHARE": PRESENT_SHARE, "MOST_SCANS": MOST_SCANS, "PROBES": PROBES}
    return environment.get_template("report.html.j2")


def _breakable(name: str) -> Markup:
    """Let a name such as leace:shrinkage=0.5 wrap between its words, and inside one only if no phone could hold it."""
    pieces = re.split(r"(?<=[_:=,/.])(?=[^\W\d])", name)
    return Markup("<wbr>").join(part for piece in pieces for part in re.split(r"(\S{13})(?=\S{3})", piece) if part)


def _examples(debiasing: Debiasing) -> pd.DataFrame:
    """The oracle is left out: it changes the end of a list, so its first images are the baseline's."""
    table = debiasing.part_of(debiasing.result.examples)
    worst = debiasing.queries(debiasing.concepts[0]).index[:_PICTURED_QUERIES]
    return pd.concat([table[(table["query_index"] == index) & (table["method"] != "oracle")] for index in worst])
