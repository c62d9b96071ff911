"""An audit's finding and table, for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wring_jax.audit.result import AuditResult
from wring_jax.formatting import counted
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.finding import Finding
from wring_jax.report.tables import concept_caption, concept_columns, metric_cell
from wring_jax.report.wording import printing_anything

_MOST_WATCHED, _WIDTH = 5, 100


def print_summary(result: AuditResult) -> None:
    """Print each debiasing's finding and its table, in percentage points."""
    # Names are the user's text, so rich must read nothing in them.
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _WIDTH)
    with printing_anything():
        _print(result, console)


def _print(result: AuditResult, console: Console) -> None:
    settings = result.run["settings"]
    for debiasing in Debiasing.each(result):
        finding = Finding.of(debiasing)
        console.print(Text("\n".join(finding.headlines), "bold"))
        for title, lines in finding.facts.items():
            is_code = title == "To apply it"
            separator = "\n" + " " * len(f"{title}: ") if is_code else " " if lines[0][-1] == "." else ", "
            # A command that is broken into lines could not be pasted.
            console.print(
                Text.assemble((f"{title}: ", "bold"), separator.join(lines)), soft_wrap=is_code or title == "Then"
            )
        console.print()
        console.print(_table(debiasing))
        if (hidden := len(debiasing.watched) - _MOST_WATCHED) > 0:
            console.print(f"The summary has {counted(hidden, 'more concept')}, which moved less.")
        console.print()
    replicates = counted(settings["bootstraps"], "replicate")
    goal = "its target or its share" if settings["target"] else "its share"
    depth = f"{settings['top_k']:,}" if len(settings["depths"]) == 1 else "k"
    console.print(
        f"A gap is the most that a group's share of the top {depth} differs from {goal} of "
        f"the gallery. Figures are percentage points, over {replicates}."
        + (" Your own metrics are in their own units." if settings.get("metrics") else "")
    )


def _table(debiasing: Debiasing) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1), collapse_padding=True)
    table.add_column("Method", overflow="fold")
    # These are the same for every concept, so only the first gives them.
    shared = ["turnover", *debiasing.relevance]
    users = debiasing.result.run["settings"].get("metrics", ())
    for title in ["Gap (dp)", "95% interval", "p", "Change", "Abs. change", *users, *map(str.capitalize, shared)]:
        table.add_column(title.replace(" ", "\n"), justify="right", no_wrap=True)
    parts = debiasing.blocks(debiasing.concepts + debiasing.related + debiasing.watched[:_MOST_WATCHED])
    for each, concept in parts:
        depth = f", top {each.top_k:,}" if len(debiasing.at_each_depth) > 1 else ""
        table.add_row(Text.assemble((concept + depth, "bold"), f": {concept_caption(each, concept)}"))
        for name in each.variants:
            gap, *others = concept_columns(each, concept, name).values()
            row = each.rows[name, concept]
            extra = [metric_cell(row, figure).text for figure in shared if concept == each.concepts[0]]
            table.add_row(f"  {name}", gap.text, gap.interval or "-", *(other.text for other in others), *extra)
    return table
