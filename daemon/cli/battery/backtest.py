"""`prognosd battery backtest`."""

import argparse
from pathlib import Path

from daemon.cli.battery.settings import add_forecast_options, cycle_settings, forecast_settings
from daemon.cli.output import note, print_rows, progress
from daemon.errors import InputError
from daemon.files.cells import cell_files, read_cell
from daemon.plots.battery import MOST_PANELS, Panel, plot_cells
from models.cycles.history import CellHistory, LifeLimit
from models.life.backtest import SHORTEST_LIFE, Backtest, BacktestScore, mean_score
from models.life.reference_set import repeats


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="cells of one type: files, or folders")
    parser.add_argument("--no-references", action="store_true", help="forecast each cell from its own curve alone")
    add_forecast_options(parser)


def run(args: argparse.Namespace) -> int:
    files, cells = _read_distinct(args)
    backtest = Backtest(
        dict(zip(map(str, files), cells, strict=True)), forecast_settings(args), use_references=not args.no_references
    )
    if not backtest.ages:
        raise InputError(
            f"nothing to score: no cell falls below {args.eol_ah:g} Ah after {SHORTEST_LIFE} cycles or more"
        )
    trials = {files.index(Path(name)): backtest.trial(name) for name in progress(list(backtest.ages), "scoring")}
    if args.plot:
        worst = sorted(trials, key=lambda index: -trials[index].score().error)
        # From the worst cell to the best, evenly, each at 30%, 50% and 70% of its life.
        shown = worst[:: -(-len(worst) // MOST_PANELS)]
        titles = {index: f"{files[index].name}: ends at {trials[index].life}" for index in shown}
        plot_cells(args.plot, [Panel(titles[i], cells[i], trials[i].forecasts[1:6:2]) for i in shown], args.eol_ah)
    rows = [{"file": str(files[i]), "eol_cycle": trial.life} | _percent(trial.score()) for i, trial in trials.items()]
    print_rows(rows, args.json)
    mean = mean_score(list(trials.values()))
    note(
        f"{len(trials)} of {len(cells)} cells scored: error {mean.error:.1%}, coverage {mean.coverage:.1%},"
        f" width {mean.width:.1%}, alpha-lambda {mean.alpha_lambda:.1%}, horizon {mean.horizon:.1%}"
    )
    return 0


def _read_distinct(args: argparse.Namespace) -> tuple[list[Path], list[CellHistory]]:
    """Sorted by name. A copy of a cell would be that cell's reference, and flatter the score."""
    files = sorted(cell_files(args.paths), key=lambda path: (path.stem, path))
    cells = [
        read_cell(path, cycle_settings(args)).limited(LifeLimit(args.eol_ah)) for path in progress(files, "reading")
    ]
    repeated = repeats(cells)
    for index, original in repeated.items():
        note(f"{files[index]} is left out: it repeats {files[original]}")
    kept = [index for index in range(len(files)) if index not in repeated]
    return [files[index] for index in kept], [cells[index] for index in kept]


def _percent(score: BacktestScore) -> dict[str, float]:
    return {f"{name}_pct": round(100 * share, 1) for name, share in score._asdict().items()}
