"""`prognosd demo`."""

import argparse
from pathlib import Path

from daemon.cli.options import positive


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise argparse.ArgumentTypeError(f"{text} is not HOST:PORT")
    return host.strip("[]"), int(port)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--duration", type=positive, metavar="SECONDS", help="stop after this long, and not at Ctrl-C or the file's end"
    )
    add("--broker", type=address, metavar="HOST:PORT", help="publish to this broker, in place of an embedded one")
    add("--state-dir", type=Path, metavar="DIR", help="keep the config, history and models here")
    add("--battery-file", type=Path, metavar="SAMPLES", help="play this recording, in place of a simulated cell")
    add("--eol-ah", type=float, default=1.38, metavar="AH", help="the cell's end of life (default: %(default)s)")
    add("--cutoff-v", type=float, default=2.7, metavar="V", help="count capacity down to this (default: %(default)s)")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from daemon.demo.show import DemoOptions, run_demo

    return run_demo(DemoOptions(*(getattr(args, name) for name in DemoOptions._fields)))
