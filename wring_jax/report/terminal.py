"""An audit's finding and table, for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wring_jax.audit.results import AuditResult
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.finding import Finding
from wring_jax.report.style import counted
from wring_jax.report.tables import concept_caption, summary_header, summary_rows

_MOST_WATCHED = 5


def print_summary(result: AuditResult) -> None:
    """Print each debiasing's finding and its table, in percentage points."""
    # Names are the user's text, so rich must read nothing in them.
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, 100)
    for debiasing in Debiasing.each(result):
        finding = Finding.of(debiasing)
        console.print(Text(finding.headline, "bold"))
        console.print(" ".join([*finding.bias, *finding.side_effects]), end="\n\n")
        console.print(_table(debiasing))
        if (hidden := len(debiasing.watched) - _MOST_WATCHED) > 0:
            console.print(f"The summary has {counted(hidden, 'more concept')}, which moved less.")
        console.print()
    settings = result.run["settings"]
    replicates = counted(settings["bootstraps"], "replicate")
    goal = "its target or its share" if settings["target"] else "its share"
    console.print(
        f"A gap is the most that a group's share of the top {settings['top_k']:,} differs from {goal} of "
        f"the gallery. Figures are percentage points, over {replicates}."
    )


def _table(debiasing: Debiasing) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1), collapse_padding=True)
    first, *others = summary_header(debiasing)
    table.add_column(first, overflow="fold")
    for title in others:
        table.add_column(title.replace(" ", "\n"), justify="right", no_wrap=True)
    for concept in [*debiasing.concepts, *debiasing.related, *debiasing.watched[:_MOST_WATCHED]]:
        table.add_row(Text.assemble((concept, "bold"), f" ({concept_caption(debiasing, concept)})"))
        for name, *figures in summary_rows(debiasing, concept):
            table.add_row(f"  {name}", *figures)
    return table
