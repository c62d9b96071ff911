"""The synthetic studies as tables and figures, and the files of `wring synthetic`."""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import PercentFormatter, ScalarFormatter

from wring_jax.files import atomic_folder, refuse_existing
from wring_jax.programs import run_unoptimised
from wring_jax.theory import METHODS, SideEffects, amplification, five_d
from wring_jax.theory.float64 import float64_on_cpu
from wring_jax.theory.model import TILTS, Tilt

OMEGAS = np.arange(-20, 21) / 20
DEGREES = np.arange(0, 181, 2)
DIMS = (8, 16, 32, 64, 128, 256, 512, 1024)
GROUPS = (2, 3, 7)

# Methods often coincide, so each has its own dashes and width as well as its colour.
_LINES: dict[str, dict] = {
    "projection": {"color": "#D55E00", "linewidth": 2},
    "wring": {"color": "#0072B2", "linewidth": 3.5},
    "wring-nearest": {"color": "#56B4E9", "linewidth": 1.8, "linestyle": "--"},
    "difference": {"color": "#000000", "linewidth": 1.5, "linestyle": ":"},
}
_TILTED = {"both": "d₁ and d₂ tilted", "first": "d₁ alone tilted"}
_ANGLE = "angle between the concepts (degrees)"
_CHANGE = "change in bias between d₁ and d₂"


def _changes(omega: Float[Array, " cases"], angle: Float[Array, " cases"]) -> dict[Tilt, SideEffects]:
    models = {tilt: five_d(omega, angle, tilt) for tilt in TILTS}
    return {tilt: SideEffects(model.before, model.change) for tilt, model in models.items()}


def orthogonal_table() -> pd.DataFrame:
    """Figure 2a: ω from −1 to 1, with orthogonal concepts."""
    return map_table().query("tilt == 'both' and angle == 90")[["omega", "method", "change"]].reset_index(drop=True)


def angle_table() -> pd.DataFrame:
    """Figure 2b: the angle between the concepts, in degrees, at ω = ±1."""
    return map_table().query("omega in (1, -1)").reset_index(drop=True)


def map_table() -> pd.DataFrame:
    """Every ω at every angle. Compiling costs far more than running, so Figures 2a and 2b are cut from this."""
    omega, angle = (grid.ravel() for grid in np.meshgrid(OMEGAS, DEGREES, indexing="ij"))
    with float64_on_cpu():
        found = jax.device_get(run_unoptimised(_changes, omega, np.radians(angle)))
    tables = []
    for tilt, method in product(TILTS, METHODS):
        settings = {"tilt": tilt, "omega": omega, "angle": angle, "method": method}
        tables.append(pd.DataFrame(settings | {"before": found[tilt].before, "change": found[tilt].change[method]}))
    table = pd.concat(tables, ignore_index=True)
    table[["before", "change"]] = table[["before", "change"]].round(12) + 0.0  # no rounding noise, and no -0.0
    return table


def monte_carlo_table(seed: int = 0) -> pd.DataFrame:
    """`theory.amplification` by dimension and number of groups, for unrelated (ω = 0) and leaning queries."""
    with float64_on_cpu():
        estimates = {groups: amplification(DIMS, groups, omega=np.arange(2), seed=seed) for groups in GROUPS}
    tables = []
    for omega, groups, method in product((0, 1), GROUPS, METHODS):
        figures = {name: values[method][omega] for name, values in estimates[groups]._asdict().items()}
        tables.append(pd.DataFrame({"omega": omega, "groups": groups, "dim": DIMS, "method": method, **figures}))
    return pd.concat(tables, ignore_index=True)


def _lines(ax: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    for method, rows in table.groupby("method", sort=False):
        ax.plot(rows[x], rows[y], label=method, **_LINES[str(method)])
    ax.grid(color="0.92")
    ax.spines[["top", "right"]].set_visible(False)


def plot_orthogonal(ax: Axes, table: pd.DataFrame) -> None:
    _lines(ax, table, "omega", "change")
    ax.set(xlabel="ω", ylabel=_CHANGE, title="Orthogonal concepts")


def plot_angle(ax: Axes, table: pd.DataFrame, omega: float = 1, tilt: Tilt = "both") -> None:
    _lines(ax, table[(table.omega == omega) & (table.tilt == tilt)], "angle", "change")
    ax.set(xlabel=_ANGLE, ylabel=_CHANGE, xticks=range(0, 181, 45), title=f"ω = {omega:+g}, {_TILTED[tilt]}")


def plot_map(ax: Axes, table: pd.DataFrame, method: str, tilt: Tilt = "both") -> QuadMesh:
    """The growth in the size of the bias, hatched where it ends larger than after projection."""
    rows = table[(table.tilt == tilt) & table.method.isin([method, "projection"])]
    size = rows.assign(size=(rows.before + rows.change).abs()).pivot(index="omega", columns=["method", "angle"])
    after, before = size["size"][method], size["before"][method].abs()
    mesh = ax.pcolormesh(after.columns, after.index, after - before, cmap="PuOr_r", vmin=-1, vmax=1, rasterized=True)
    excess = after - size["size"]["projection"]
    ax.contourf(after.columns, after.index, excess, levels=[1e-9, 4], colors="none", hatches=["//"])
    ax.set(xlabel="angle (degrees)", ylabel="ω", xticks=range(0, 181, 45), title=f"{method}\n{_TILTED[tilt]}")
    return mesh


def plot_monte_carlo(ax: Axes, table: pd.DataFrame, omega: float = 1, groups: int = 2) -> None:
    _lines(ax, table[(table.omega == omega) & (table.groups == groups)], "dim", "rate")
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(
        xlabel="dimensions", ylabel="cases with a larger bias", ylim=(0, 1.03), title=f"ω = {omega}, {groups} groups"
    )


def _panels(table: pd.DataFrame, plot: Callable, rows: Sequence[Sequence[tuple]], size: tuple[float, float]) -> Figure:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(len(rows), len(rows[0]), sharex=True, sharey=True, squeeze=False)
    for ax, settings in zip(axes.flat, (settings for row in rows for settings in row), strict=True):
        mesh = plot(ax, table, *settings)
        ax.label_outer()
    if mesh is None:
        figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=len(METHODS), frameon=False)
    else:
        figure.colorbar(mesh, ax=axes, label="growth in the size of the bias")
        figure.suptitle("Hatched: the bias ends larger than after projection")
    # Laid out once, and not again by a whole extra drawing for each file.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    return figure


# Each study's plotting function, the settings of its panels, and its size in inches.
_FIGURES: dict[str, tuple[Callable, list[list[tuple]], tuple[float, float]]] = {
    "orthogonal": (plot_orthogonal, [[()]], (6.4, 4)),
    "angle": (plot_angle, [[(omega, tilt) for omega in (1, -1)] for tilt in TILTS], (9, 6.5)),
    "map": (plot_map, [[(method, tilt) for method in METHODS] for tilt in TILTS], (11, 6)),
    "monte_carlo": (plot_monte_carlo, [[(omega, groups) for groups in GROUPS] for omega in (0, 1)], (9, 5.5)),
}


def write_studies(out: Path, *, seed: int = 0, overwrite: bool = False) -> list[Path]:
    """Write each study's CSV, PNG and PDF into `out`, and return their paths."""
    paths = [out / f"{name}.{suffix}" for name in _FIGURES for suffix in ("csv", "png", "pdf")]
    refuse_existing(paths, overwrite)
    tables = orthogonal_table(), angle_table(), map_table(), monte_carlo_table(seed)
    with atomic_folder(out) as scratch:
        for (name, layout), table in zip(_FIGURES.items(), tables, strict=True):
            table.to_csv(scratch / f"{name}.csv", index=False)
            figure = _panels(table, *layout)
            for suffix in ("png", "pdf"):
                figure.savefig(scratch / f"{name}.{suffix}", dpi=110)
    return paths
