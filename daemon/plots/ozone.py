"""Estimates against the analyser, and their error, row by row."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from daemon.plots.canvas import canvas
from models.arrays import Floats
from models.softsensor.model import OzoneModel

_POINTS = 400  # longer tables are averaged in equal stretches, or the lines would be a solid smear
_CLOSE_UP_ROWS = 150


def plot_estimates(
    path: Path,
    title: str,
    model: OzoneModel,
    bands: Floats,
    frozen: Floats,
    targets: Floats,
    retrained: Sequence[int],
    shares: Mapping[str, Floats],
) -> None:
    """Rows of `bands` are (estimate, low, high). `frozen` is what the starting version gives with no learning."""
    stretch = -(-len(bands) // _POINTS)
    rows = np.arange(1.0, len(bands) + 1)
    label = model.target + (f" ({model.units.target})" if model.units.target else "")
    means = f", means of {stretch} rows" if stretch > 1 else ""
    scored = np.isfinite(targets).any()
    shares = {name: values for name, values in shares.items() if np.isfinite(values).any()}
    with canvas(path, rows=2 + int(scored) + bool(shares)) as axes:
        whole, close = axes[0], axes[-1]
        for panel, part, step in ((whole, slice(None), stretch), (close, slice(-_CLOSE_UP_ROWS, None), 1)):
            x, estimate, low, high, measured = (_means(each[part], step) for each in (rows, *bands.T, targets))
            if step == 1:
                panel.fill_between(x, low, high, color="C0", alpha=0.2, linewidth=0, label="90% interval")
            panel.plot(x, estimate, color="C0", linewidth=1, label="estimate")
            if scored:
                panel.plot(x, measured, ".", color="black", markersize=3, label="measured")
            panel.set_ylabel(label)
        whole.set_title(title + means, loc="left")
        close.set_title(f"The last {min(_CLOSE_UP_ROWS, len(bands))} rows", loc="left")
        close.set_xlabel("row")
        if scored:
            errors, x = axes[1], _means(rows, stretch)
            if not np.array_equal(frozen, bands[:, 0], equal_nan=True):
                errors.plot(
                    x, _means(np.abs(frozen - targets), stretch), color="grey", linewidth=1, label="no learning"
                )
            errors.plot(x, _means(np.abs(bands[:, 0] - targets), stretch), color="C0", linewidth=1, label="estimate")
            for index, row in enumerate(retrained):
                errors.axvline(row, color="C1", linewidth=0.8, zorder=0, label=None if index else "new version")
            errors.set(ylabel="absolute error", ylim=(0, None))
            errors.set_title("Error" + means, loc="left")
        for name, values in shares.items():
            axes[-2].plot(_means(rows, stretch), 100 * _means(values, stretch), linewidth=1, label=name)
            axes[-2].set_ylabel("%")
            axes[-2].set_title("Against commissioning", loc="left")
        for panel in axes:
            panel.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0)


def _means(values: Floats, stretch: int) -> Floats:
    """NaN for a stretch that holds no number."""
    starts, known = np.arange(0, len(values), stretch), np.isfinite(values)
    counts = np.add.reduceat(known.astype(float), starts)
    result: Floats = np.add.reduceat(np.where(known, values, 0), starts) / np.where(counts, counts, np.nan)
    return result
