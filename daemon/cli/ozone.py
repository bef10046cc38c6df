"""`prognosd ozone`: train a concentration model on a table, and run it over others."""

import argparse
from collections.abc import Callable

from daemon.cli import advise, ozone_paper, ozone_replay, ozone_train


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(name: str, summary: str, set_up: Callable[[argparse.ArgumentParser], None]) -> None:
        set_up(commands.add_parser(name, help=summary, description=summary))

    add("train", "train a commissioning model on a table", ozone_train.configure)
    add("predict", "estimate each row of a table with the live model", ozone_replay.configure_predict)
    add("replay", "run the online loop over a table, leaving the library as it is", ozone_replay.configure)
    add("advise", "find setpoints that give a target concentration", advise.configure)
    add("paper", "repeat the paper's two experiments on the simulator", ozone_paper.configure)
