"""Capacity history, forecast band and threshold, one panel per cell."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from daemon.plots.canvas import canvas
from models.cycles.history import CellHistory
from models.life.result import Forecast

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_PANELS = 12
COLOURS = ("tab:blue", "tab:orange", "tab:green")
AGE_LABELS = {"cycles": "Cycle", "days": "Age (days)", "hours": "Age (hours)", "Ah": "Throughput (Ah)"}


class Panel(NamedTuple):
    title: str
    history: CellHistory
    forecasts: Sequence[Forecast]


def plot_cells(path: Path, panels: Sequence[Panel]) -> None:
    """Draws the first MOST_PANELS."""
    if not (panels := panels[:MOST_PANELS]):
        return
    columns = 1 if len(panels) == 1 else 2 if len(panels) <= 4 else 3
    with canvas(path, -(-len(panels) // columns), columns) as grid:
        for axes, panel in zip(grid, panels, strict=False):
            _draw(axes, panel)
        for spare in grid[len(panels) :]:
            spare.set_axis_off()


def capacity_range(history: CellHistory) -> tuple[float, float]:
    """The plunge after the end of life would squeeze the rest."""
    threshold = history.threshold or 1.0
    best = history.trend.value.max(initial=1.02 * threshold)
    return threshold - 0.3 * (best - threshold), best + 0.065 * (best - threshold)


def _draw(axes: "Axes", panel: Panel) -> None:
    history, trend, unit = panel.history, panel.history.trend, panel.history.measured.capacity_unit
    threshold = history.threshold or 1.0
    bottom, top = capacity_range(history)
    marker = "o" if history.is_sparse else ""
    axes.plot(trend.cycle, trend.value, color="black", linewidth=1, marker=marker, markersize=3, label="measured")
    if (left_out := ~history.valid).any():
        inside = history.capacity[left_out].clip(bottom, top)
        axes.plot(history.age[left_out], inside, "x", color="grey", markersize=3, label="left out", clip_on=False)
    for colour, each in zip(COLOURS, panel.forecasts, strict=False):
        if band := each.band:
            label = f"at {each.age:g}: {each.rul:g} left (90%: {each.rul_low:g} to {each.rul_high:g})"
            axes.plot(band.age, band.capacity, color=colour, label=label)
            axes.fill_between(band.age, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
    if history.threshold:
        axes.axhline(
            threshold, color="tab:red", linestyle="--", linewidth=1, label=f"end of life, {threshold:.4g} {unit}"
        )
    axes.set(xlabel=AGE_LABELS[history.age_unit], ylabel=f"Capacity ({unit})", ylim=(bottom, top))
    axes.set_title(panel.title, fontsize=10)
    axes.legend(fontsize=8, loc="best")
