"""The report's charts."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from daemon.plots.battery import AGE_LABELS, capacity_range
from daemon.report.accuracy import Accuracy
from daemon.report.cells import MOST_CURVES, ReportedCell
from daemon.report.groups import GroupComparison, lives_of
from daemon.report.svg import WIDE, SvgChart


def furthest_age(cells: Sequence[ReportedCell]) -> float:
    """An early interval can be many lives wide, and would squeeze the rest."""
    ends = [lives_of(cell) or (0, 0, 0) for cell in cells]
    seen = max(cell.history.last_age for cell in cells)
    return 1.04 * max(seen, *(min(high, 1.6 * best) for _, best, high in ends)) or 1.0


def fade(cell: ReportedCell) -> Markup:
    history, band, trend = cell.history, cell.forecast.band, cell.history.trend
    right = furthest_age([cell])
    chart = SvgChart((0, right), capacity_range(history))
    chart.key("measured", "line measured")
    if band:
        chart.band(band.age, band.low, band.high, "band")
        chart.line(band.age, band.capacity, "forecast")
        chart.key("forecast, 90%", "line forecast")
    if history.threshold:
        chart.line([0, right], [history.threshold] * 2, "threshold")
        chart.key("end of life", "line threshold")
    if not history.valid.all():
        chart.dots(history.age[~history.valid], history.capacity[~history.valid], "left-out")
        chart.key("left out", "dots left-out")
    chart.line(trend.cycle, trend.value, "measured")
    if history.is_sparse or len(trend) < 20:
        chart.dots(trend.cycle, trend.value, "measured")
    unit = history.measured.capacity_unit
    return chart.svg(f"The fade of {cell.name}", AGE_LABELS[history.age_unit], f"Capacity ({unit})")


def differential_capacity(cell: ReportedCell) -> Markup | None:
    if not (curves := cell.differential_capacity()):
        return None
    volts = np.concatenate([each.voltage_v for each in curves])
    chart = SvgChart((volts.min(), volts.max()), (0, 1.06 * max(each.charge_per_v.max() for each in curves)))
    unit = cell.history.age_unit
    for shade, each in enumerate(curves, MOST_CURVES - len(curves)):
        chart.line(each.voltage_v, each.charge_per_v, f"shade{shade}")
        chart.key(f"cycle {each.age:g}" if unit == "cycles" else f"{each.age:.4g} {unit}", f"line shade{shade}")
    return chart.svg(f"The differential capacity of {cell.name}", "Voltage in discharge (V)", "dQ/dV (Ah/V)")


def all_fades(cells: Sequence[ReportedCell]) -> Markup | None:
    """The cells must have one unit of age."""
    shown = [(cell, 100 / full) for cell in cells if (full := cell.history.full_capacity) and cell.history.trend]
    if not shown:
        return None
    bottom, top = np.array([np.multiply(capacity_range(cell.history), scale) for cell, scale in shown]).T
    right = 1.04 * max(max(cell.history.last_age, cell.forecast.eol_age or 0) for cell in cells)
    chart = SvgChart((0, right), (bottom.min(), top.max()), WIDE, 600)
    keys = {}
    for cell, scale in reversed(shown):
        style = "failed" if cell.has_failed else "on-test"
        chart.line(cell.history.trend.cycle, scale * cell.history.trend.value, style, step=16)
        keys[style.replace("-", " ")] = f"line {style}"
        if band := cell.forecast.band:
            ages = np.linspace(band.age[0], cell.forecast.eol_age or 0, 16)
            chart.line(ages, scale * np.interp(ages, band.age, band.capacity), "ahead")
            keys["forecast, to the end of life"] = "line ahead"
    for text, style in keys.items():
        chart.key(text, style)
    return chart.svg("The fade of all cells", AGE_LABELS[cells[0].history.age_unit], "State of health (%)")


def life_bar(cell: ReportedCell, furthest: float) -> Markup:
    """The age so far, and the end of life in its interval, on a scale that a table's rows share."""
    low, best, high = (round(min(200 * each / furthest, 200)) for each in lives_of(cell) or (0, 0, 0))
    age = best if cell.has_failed else round(200 * cell.history.last_age / furthest)
    ahead = f'<path class="range" d="M{low} 6H{high}"/><path class="end" d="M{best} 0v12"/>'
    marks = f'<path class="lived" d="M0 6H{age}"/>{ahead if best and not cell.has_failed else ""}'
    return Markup(f'<svg class="bar" viewBox="0 0 200 12" preserveAspectRatio="none" aria-hidden="true">{marks}</svg>')


def group_lives(comparison: GroupComparison) -> Markup:
    groups = comparison.groups
    right = furthest_age([cell for group in groups for cell in group.cells])
    chart = SvgChart((0, right), (0.5 - len(groups), 0.5), WIDE, 120 + 96 * len(groups), left=300)
    for row, group in enumerate(groups):
        chart.row_name(-row, group.name)
        heights = np.linspace(0.34, -0.34, len(group.cells) + 2)[1:-1] - row
        chart.line([0, right], [0.5 - row] * 2, "grid")
        by_life = sorted(group.cells, key=lambda cell: cell.forecast.eol_age or cell.history.last_age)
        for cell, y in zip(by_life, heights, strict=True):
            if not (lives := lives_of(cell)):
                chart.dots(cell.history.last_age, y, "left-out")
                continue
            if not cell.has_failed:
                chart.line(lives[::2], [y, y], "interval")
            chart.dots(lives[1], y, "measured" if cell.has_failed else "forecast")
    chart.key("failed", "dots measured")
    chart.key("on test: forecast, 90%", "dots forecast")
    if any(group.without_forecast for group in groups):
        chart.key("no forecast: age so far", "dots left-out")
    return chart.svg(f"Life by {comparison.name}", f"Life ({comparison.age_unit})", None)


def forecast_errors(accuracy: Accuracy) -> Markup:
    pairs = [(each, trial.life) for trial in accuracy.trials for each in trial.answered().forecasts]
    rows = [(each.age / life, (each.eol_age or 0) / life - 1) for each, life in pairs]
    lived, error = 100 * np.array(rows).reshape(-1, 2).T
    held = np.array([(each.rul_low or 0) <= life - each.age <= (each.rul_high or 0) for each, life in pairs], bool)
    reach = min(1.1 * np.abs(error).max(initial=10), 100)
    chart = SvgChart((10, 100), (-reach, reach))
    chart.line([0, 100], [0, 0], "measured")
    # Side by side, since all cells are forecast at the same shares of life.
    lived += np.linspace(-2, 2, len(lived))
    for rows_of, text, style in (held, "interval held the true life", "forecast"), (~held, "it missed", "left-out"):
        chart.dots(lived[rows_of], error[rows_of], style)
        chart.key(text, f"dots {style}")
    return chart.svg("The error of each forecast", "Share of life at the forecast (%)", "Error in the life (%)")
