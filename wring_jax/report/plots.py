"""An audit's plots. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

import textwrap
from functools import cache
from itertools import takewhile
from typing import Any, Literal

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Text

from wring_jax.audit.inputs.settings import REFERENCE_METHODS
from wring_jax.audit.result import AuditResult
from wring_jax.errors import InputError, one_of
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.style import GREY, Look, looks

_COSTS = {"turnover": "Turnover (% of results replaced)", "precision": "Precision (% of results that are relevant)"}
# In fractions of the axes: half the size of a strength's label, and the places that it may take beside its point.
_LABEL_REACH = np.array([0.045, 0.033])
_LABEL_OFFSETS = 1.25 * _LABEL_REACH * [(0, 1), (1, 1), (-1, 1), (1, 0), (0, -1), (-1, -1), (1, -1), (-1, 0)]


def plot_tradeoff(
    result: AuditResult,
    debiased: str | None = None,
    *,
    concept: str | None = None,
    watch: str | None = None,
    top_k: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Remaining bias against side effect, with 95% intervals and chance: Figure 3 of Gerych et al.

    Args:
        result: An audit.
        debiased: Which of its debiasings. By default the first.
        concept: Whose remaining bias, if several were debiased at once. By default the first's.
        watch: Whose side effect. By default each method's largest, or its turnover if no concept is watched.
        top_k: Which of its depths. By default the greatest.
        ax: The axes to draw on.

    >>> import wring_jax as wj
    >>> from matplotlib.figure import Figure
    >>> result = wj.run_audit(*wj.load_demo(), debias="colour", watch="shape", bootstraps=10)
    >>> plot_tradeoff(result, ax=Figure().subplots()).get_title("left")
    'Debiasing colour'
    """
    debiasing, concept = _debiasing_and_concept(result, debiased, concept, top_k)
    watched = debiasing.watched if watch is None else [one_of(watch, debiasing.watched, "a watched concept")]
    ax, handles = _axes(ax), {}
    for name, look in looks(debiasing.variants).items():
        moved, cost = (watch or debiasing.most_moved(name), "abs_change") if watched else (concept, "turnover")
        x = [100 * debiasing.figure(name, concept, "dp" + end) for end in ("", "_low", "_high")]
        y = [100 * debiasing.figure(name, moved, cost + end) for end in ("", "_low", "_high")]
        if np.isfinite([x[0], y[0]]).all():
            ax.plot([*x[1:], np.nan, x[0], x[0]], [y[0], y[0], np.nan, *y[1:]], color=look.color, lw=1.2, alpha=0.7)
            handles[name] = draw_markers(ax, x[0], y[0], name, look)
    handles["chance"] = ax.axvline(100 * debiasing.rows["baseline", concept].chance, color=GREY, ls="--", lw=1)
    label_axes(ax, f"Debiasing {debiasing.name}", gap_label(concept), cost_label(watched), handles)
    right = ax.get_xlim()[1]
    ax.set_xlim(-0.03 * right, right)
    return ax


def plot_frontier(
    result: AuditResult,
    debiased: str | None = None,
    *,
    concept: str | None = None,
    against: Literal["turnover", "precision"] = "turnover",
    top_k: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Remaining bias against turnover or precision as the strength rises, with the oracle marked.

    It needs an audit run with `frontier=True`. Precision needs queries that say which rows are `relevant`.
    The other arguments are those of `plot_tradeoff`.
    """
    debiasing, concept = _debiasing_and_concept(result, debiased, concept, top_k)
    cost = one_of(against, list(_COSTS), "a cost")
    if result.frontier.empty:
        raise InputError("This audit has no frontier. Run it with frontier=True.")
    if cost == "precision" and not debiasing.relevance:
        raise InputError("This audit has no precision. Give the queries a column `relevant`, such as type=Bags.")
    table = debiasing.part_of(result.frontier)
    table = table[table["concept"] == concept].sort_values("strength", kind="stable")
    ax, handles, strengths = _axes(ax), {}, []
    for name, look in looks(debiasing.variants).items():
        rows = table[table["method"] == name].dropna(subset=["dp", cost])
        x, y, low, high = (100 * rows[column].to_numpy() for column in (cost, "dp", "dp_low", "dp_high"))
        if name not in REFERENCE_METHODS:
            ax.plot(x, y, **look._asdict(), lw=1.6, markersize=3.5)
            strengths += [(*point, look.color) for point in zip(rows["strength"], x, y, strict=True) if point[0] > 0]
        if len(rows):
            ax.plot([x[-1]] * 2, [low[-1], high[-1]], color=look.color, lw=1.2, alpha=0.7)
            handles[name] = draw_markers(ax, x[-1], y[-1], name, look)
    handles["chance"] = ax.axhline(100 * debiasing.rows["baseline", concept].chance, color=GREY, ls="--", lw=1)
    label_axes(ax, f"Debiasing {debiasing.name}", _COSTS[cost], gap_label(concept), handles)
    _label_strengths(ax, strengths)
    return ax


def _label_strengths(ax: Axes, points: list[tuple[float, float, float, str]]) -> None:
    """Write each point's strength beside it, where that covers no line or label. The highest gaps come first."""
    ax.margins(0.09)
    corner, far_corner = np.transpose([ax.get_xlim(), ax.get_ylim()])
    size = far_corner - corner
    # Points along every line, in fractions of the axes.
    lines = [ax.transAxes.inverted().transform(line.get_transform().transform(line.get_xydata())) for line in ax.lines]
    taken = np.vstack([*lines, *(np.linspace(line[:-1], line[1:], 50).reshape(-1, 2) for line in lines)])
    for strength, x, y, color in sorted(points, key=lambda point: -point[2]):
        for place in ((x, y) - corner) / size + _LABEL_OFFSETS:
            if (place > _LABEL_REACH).all() and not (np.abs(taken - place) < _LABEL_REACH).all(axis=1).any():
                taken = np.vstack([taken, place, place + _LABEL_OFFSETS / 1.5])
                style: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold", "fontsize": 9.5}
                ax.annotate(f"{strength:g}", (x, y), place, textcoords="axes fraction", color=color, **style)
                break


def plot_queries(
    result: AuditResult,
    debiased: str | None = None,
    *,
    concept: str | None = None,
    count: int = 10,
    top_k: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The `count` most biased queries, before and after each method; for a watched `concept`, those that moved most.

    The rest is as in `plot_tradeoff`.
    """
    debiasing = Debiasing.named(result, debiased, top_k)
    concept = one_of(concept, debiasing.concepts + debiasing.related + debiasing.watched, "a concept of this audit")
    table, title = 100 * debiasing.queries(concept), "The most biased queries"
    if concept in debiasing.watched and debiasing.methods:
        moves = table[debiasing.methods].sub(table["baseline"], axis=0).abs().max(axis=1)
        table, title = table.loc[moves.sort_values(ascending=False, kind="stable").index], "The queries that moved most"
    table = table.head(count)
    ax, places = _axes(ax), np.arange(len(table))
    styles = looks(debiasing.variants)
    handles = {name: draw_markers(ax, table[name], places, name, look) for name, look in styles.items()}
    handles["chance"] = ax.axvline(100 * debiasing.rows["baseline", concept].chance, color=GREY, ls="--", lw=1)
    label_axes(ax, title, f"Gap for {shortened(concept)} (points)", "", handles)
    _name_rows(ax, [debiasing.query_text(index) for index in table.index])
    return ax


def plot_scan(
    result: AuditResult,
    debiased: str | None = None,
    *,
    method: str | None = None,
    count: int = 10,
    top_k: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The `count` text concepts that a method moved most, with corrected intervals.

    It needs an audit run with `scan=True`. The concepts are model-labelled. `method` is by default the first.
    """
    debiasing = Debiasing.named(result, debiased, top_k)
    if result.scan.empty:
        raise InputError("This audit has no scan. Run it with scan=True.")
    method = one_of(method, debiasing.variants[1:], "a method of this audit")
    rows = debiasing.scan(method).head(count)
    ax, places, color = _axes(ax), np.arange(len(rows)), looks(debiasing.variants)[method].color
    ax.axvline(0, color=GREY, lw=1)
    ax.hlines(places, 100 * rows["low"], 100 * rows["high"], color=color, lw=1.2)
    handles = {}
    for name, chosen in {"significant": rows["significant"], "not significant": ~rows["significant"]}.items():
        fill = color if name == "significant" else "white"
        (handles[name],) = ax.plot(100 * rows["change"][chosen], places[chosen], "o", color=color, mfc=fill)
    title = f"{shortened(method, 20)} on {debiasing.name}"
    label_axes(ax, title, "Mean change in share (points)", "Model-labelled concept", handles)
    _name_rows(ax, rows["concept"].tolist())
    return ax


def cost_label(watched: list[str]) -> str:
    if len(watched) == 1:
        return f"Side effect on {shortened(watched[0], 20)} (points)"
    return "Largest side effect (points)" if watched else _COSTS["turnover"]


def _debiasing_and_concept(
    result: AuditResult, debiased: str | None, concept: str | None, top_k: int | None
) -> tuple[Debiasing, str]:
    debiasing = Debiasing.named(result, debiased, top_k)
    return debiasing, one_of(concept, debiasing.concepts + debiasing.related, "a debiased concept")


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7.5, 4), layout="constrained")[1]


def draw_markers(ax: Axes, x: Any, y: Any, name: str, look: Look) -> Any:
    size = 14 if name == "oracle" else 9
    edge = 0 if look.marker.startswith("$") else 0.6
    return ax.plot(x, y, **look._asdict(), ls="", markersize=size, mec="white", mew=edge, zorder=3, label=name)[0]


def gap_label(concept: str) -> str:
    return f"Remaining gap for {shortened(concept, 20)} (points)"


def shortened(text: str, most: int = 40) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def _name_rows(ax: Axes, names: list[str]) -> None:
    # A template's opening words would take the room of the words that differ.
    places = zip(*(name.split()[:-1] for name in names), strict=False)
    shared = len(list(takewhile(lambda words: len(set(words)) == 1, places))) if len(names) > 2 else 0
    names = [f"… {' '.join(name.split()[shared:])}" if shared else name for name in names]
    # Escaped, since ticks that are made later would not inherit `parse_math`.
    ax.set_yticks(range(len(names)), [shortened(name).replace("$", r"\$") for name in names])
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    use_fallback_fonts(ax.yaxis)


def label_axes(ax: Axes, title: str, x: str, y: str, handles: dict[str, Any]) -> None:
    # Naming the title's height spares matplotlib a layout pass.
    heading = ax.set_title(shortened(title), loc="left", y=1.01, fontsize=11, parse_math=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.locator_params(nbins=5)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    for label in (ax.xaxis.label, ax.yaxis.label, heading):
        use_fallback_fonts(label)
    # Wrapped rather than cut, since two settings of a method differ at the end of their names.
    names = [textwrap.fill(shortened(name, 66), 22) for name in handles]
    if handles:
        add_legend(ax, list(handles.values()), names, bbox_to_anchor=(1, 1))


def add_legend(ax: Axes, handles: list[Any], names: list[str], **place: Any) -> None:
    legend = ax.legend(handles, names, loc="upper left", frameon=False, **place)
    for text in legend.get_texts():
        text.set_parse_math(False)
    use_fallback_fonts(legend)


@cache
def _family_with(character: str) -> str | None:
    """The name of an installed font that has a character which the usual font lacks, or else None."""
    if font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_char_index(ord(character)):
        return None
    # The Last Resort font has a box for every character.
    fonts = [font for font in font_manager.fontManager.ttflist if not font.name.startswith("Last")]
    for font in sorted(fonts, key=lambda font: (font.style != "normal", "Sans" not in font.name, font.name)):
        if font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def use_fallback_fonts(artist: Artist) -> None:
    """Let each text in a figure or axes fall back on installed fonts that have its characters."""
    for text in artist.findobj(Text):
        if not text.get_text().isascii():
            families = dict.fromkeys(filter(None, map(_family_with, text.get_text())))
            text.set_fontfamily([*rcParams["font.family"], *families])
