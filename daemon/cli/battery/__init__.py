"""`prognosd battery`: count cycles and forecast life from files."""

import argparse
import importlib
from typing import Any

from daemon.cli.main import Parser
from daemon.cli.output import add_json_option

# Each is a module in this package, with `configure(parser)` and `run(args)`.
COMMANDS = {
    "cycles": "list the discharges in a file of samples",
    "predict": "forecast the remaining useful life of each cell",
    "report": "write the forecasts as one HTML file, to mail or print",
    "backtest": "score forecasts on cells that have reached end of life",
    "paper": "repeat the GAAA-ELM paper's experiment on the NASA cells",
}


class _Command(Parser):
    """Imports its module only once it is chosen, so that `cycles` does not wait for the forecasting code."""

    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        module = importlib.import_module(f"{__name__}.{self.get_default('command')}")
        module.configure(self)
        add_json_option(self)
        self.set_defaults(run=module.run)
        return super().parse_known_args(*args, **options)


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=_Command)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary).set_defaults(command=name)
