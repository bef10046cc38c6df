"""`prognosd battery backtest`."""

import argparse

from daemon.cli.battery.batch import GivenCells, by_name, names_of
from daemon.cli.battery.settings import add_forecast_options, limit_text
from daemon.cli.options import positive
from daemon.cli.output import note, print_rows, progress, without_empty_columns
from daemon.errors import InputError
from daemon.files.cells import FoundCell
from daemon.plots.battery import MOST_PANELS, Panel, plot_cells
from models.cycles.history import CellHistory
from models.life.backtest import SHORTEST_LIFE, Backtest, BacktestScore, CellBacktest, mean_score
from models.life.reference_set import repeats

_SHARES = [name for name in BacktestScore._fields if name != "unanswered"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="cells of one type: files, or folders")
    parser.add_argument("--no-references", action="store_true", help="forecast each cell from its own curve alone")
    parser.add_argument("--at", type=positive, metavar="AGE", help="forecast at this age only, not at shares of life")
    add_forecast_options(parser)


def run(args: argparse.Namespace) -> int:
    batch = GivenCells(args, args.paths)
    found = dict(zip(names_of(batch.cells), (each.found for each in batch.cells), strict=True))
    cells = _distinct(by_name(batch.cells), found)
    references = batch.references if args.reference else None
    backtest = Backtest(cells, batch.settings, not args.no_references, args.at, references)
    if not backtest.ages:
        after = f"an age of {args.at:g}" if args.at else f"{SHORTEST_LIFE} cycles, or a few check-ups,"
        cause = f"; {batch.problems[0]}" if batch.problems else ""
        raise InputError(
            f"nothing to score: no cell falls below {limit_text(batch.limit)} after {after} or more{cause}"
        )
    trials = {name: backtest.trial(name) for name in progress(list(backtest.ages), "scoring")}
    if args.plot:
        worst = sorted(trials, key=lambda name: -trials[name].score().error)
        # From the worst cell to the best, evenly, each with up to three of its forecasts.
        panels = [
            Panel(
                f"{found[name].part or found[name].name}: ends at {trials[name].life:g}",
                cells[name],
                trials[name].forecasts[1:6:2] or trials[name].forecasts,
            )
            for name in worst[:: -(-len(worst) // MOST_PANELS)]
        ]
        plot_cells(args.plot, panels)
    rows = [_row(found[name], trial) for name, trial in trials.items()]
    rows += [dict.fromkeys(rows[0]) | _named(each) for each in found.values() if each.problem]
    print_rows(rows if args.json else without_empty_columns(rows), args.json)
    note(f"{len(trials)} of {len(cells)} cells scored: {_summary(list(trials.values()))}")
    return batch.exit_status()


def _distinct(cells: dict[str, CellHistory], found: dict[str, FoundCell]) -> dict[str, CellHistory]:
    """Sorted by name. A copy of a cell would be that cell's reference, and flatter the score."""
    names = sorted(cells, key=lambda name: (found[name].cell, name))
    repeated = repeats([cells[name] for name in names])
    for index, original in repeated.items():
        note(f"{found[names[index]].label} is left out: it repeats {found[names[original]].label}")
    return {name: cells[name] for index, name in enumerate(names) if index not in repeated}


def _named(found: FoundCell) -> dict[str, object]:
    return {"file": found.file, "cell": found.part or None, "reason": found.problem}


def _row(found: FoundCell, trial: CellBacktest) -> dict[str, object]:
    """The scores are those of the forecasts that gave an answer."""
    answered, unit = trial.answered(), trial.forecasts[0].age_unit
    score = answered.score() if answered.forecasts else None
    return {
        "file": found.file,
        "cell": found.part or None,
        "eol_cycle": round(trial.life) if unit == "cycles" else None,
        **{f"{name}_pct": score and round(100 * getattr(score, name), 1) for name in _SHARES},
        "forecasts": len(trial.forecasts),
        "unanswered": len(trial.forecasts) - len(answered.forecasts),
        "eol_age": trial.life,
        "age_unit": unit,
        "reason": None if score else trial.forecasts[-1].reason,
    }


def _summary(trials: list[CellBacktest]) -> str:
    answered = [each for trial in trials if (each := trial.answered()).forecasts]
    made, given = (sum(len(each.forecasts) for each in group) for group in (trials, answered))
    count = f"{made - given} of {made} forecasts gave no answer"
    if not answered:
        return count
    mean = mean_score(answered)
    return (
        f"error {mean.error:.1%}, coverage {mean.coverage:.1%}, width {mean.width:.1%},"
        f" alpha-lambda {mean.alpha_lambda:.1%}, horizon {mean.horizon:.1%}; {count}"
    )
