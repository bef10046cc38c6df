"""Capacity history, forecast band and threshold, one panel per cell."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daemon.plots.canvas import canvas
from models.cycles.history import CellHistory
from models.life.result import Forecast

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_PANELS = 12
COLOURS = ("tab:blue", "tab:orange", "tab:green")


class Panel(NamedTuple):
    title: str
    history: CellHistory
    forecasts: Sequence[Forecast]


def plot_cells(path: Path, panels: Sequence[Panel], eol_ah: float) -> None:
    """Draws the first MOST_PANELS."""
    panels = panels[:MOST_PANELS]
    columns = 1 if len(panels) == 1 else 2 if len(panels) <= 4 else 3
    with canvas(path, -(-len(panels) // columns), columns) as grid:
        for axes, panel in zip(grid, panels, strict=False):
            _draw(axes, panel, eol_ah)
        for spare in grid[len(panels) :]:
            spare.set_axis_off()


def _draw(axes: "Axes", panel: Panel, eol_ah: float) -> None:
    history, regular = panel.history, panel.history.trend
    top = regular.value.max(initial=1.02 * eol_ah)
    # The plunge after the end of life would squeeze the rest, unless the cell was never above the threshold.
    bottom = regular.value[:1].min(initial=eol_ah) - 0.3 * (top - eol_ah)
    axes.plot(regular.cycle, regular.value, color="black", linewidth=1, label="measured")
    if (left_out := ~np.isin(history.age, regular.cycle)).any():
        inside = history.capacity[left_out].clip(bottom, top)
        axes.plot(history.age[left_out], inside, "x", color="grey", markersize=3, label="left out", clip_on=False)
    for colour, each in zip(COLOURS, panel.forecasts, strict=False):
        if band := each.band:
            label = f"at {each.cycle}: {each.rul_cycles} left (90%: {each.rul_low} to {each.rul_high})"
            axes.plot(band.age, band.capacity, color=colour, label=label)
            axes.fill_between(band.age, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
    axes.axhline(eol_ah, color="tab:red", linestyle="--", linewidth=1, label=f"end of life, {eol_ah:g} Ah")
    axes.set(xlabel="Cycle", ylabel="Capacity (Ah)", ylim=(bottom, top + 0.05 * (top - bottom)))
    axes.set_title(panel.title, fontsize=10)
    axes.legend(fontsize=8, loc="best")
