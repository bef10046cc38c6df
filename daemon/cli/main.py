"""The `prognosd` command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from daemon.errors import USER_ERRORS, one_line

# Each command has a module of its name in this package, whose `configure(parser)` sets `run(args) -> int` as a default.
# Only the chosen module is imported, which keeps `--help` quick.
COMMANDS = {
    "run": "run the daemon",
    "demo": "run the daemon on simulated instruments",
    "init": "write a starting config",
    "check": "check a config",
    "probe": "read each device once and show what came back",
    "status": "show the state of the running daemon",
    "alarms": "list the active alarms",
    "send": "send a command to the running daemon",
    "export": "write stored results, alarms or events as CSV",
    "registers": "print the Modbus server's register map as CSV",
    "backup": "save the history, the models and the config in one file",
    "restore": "put a backup in the place of the history and the models",
    "battery": "count cycles and forecast life from files",
    "ozone": "train, run and invert the concentration model on files",
    "library": "list, pin, roll back, export and import model versions",
    "sim": "run simulated instruments",
    "schema": "print the JSON Schema of the config or of a payload",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    # The matrices are small: more BLAS threads only spin, and take the core that polling needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    words = list(sys.argv[1:] if argv is None else argv)
    parser = Parser(prog="prognosd", description="Predict battery life and ozone concentration from live instruments.")
    # Commands share this namespace, and `send pin` has a --version of its own.
    parser.add_argument("--version", action="store_true", dest="print_version", help="print the version")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            importlib.import_module(f"daemon.cli.{name}").configure(command)
    args = parser.parse_args(words)
    if args.print_version:
        from importlib.metadata import version

        print(f"prognosd {version('prognosd')}")
        return 0
    if "run" not in args:
        parser.error("name a command; --help lists them")
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough. Without this, Python complains again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except USER_ERRORS as error:
        print(f"prognosd: {one_line(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
