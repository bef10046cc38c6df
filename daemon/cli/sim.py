"""`prognosd sim`: run simulated instruments on loopback, and print the config that reads them."""

import argparse
import csv
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from daemon.cli.output import add_json_option, note, print_record
from daemon.errors import InputError

if TYPE_CHECKING:
    from drivers.sim.generator import Generator

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_TABLE_ROWS = 34_560


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=_within(int, 0, 65535), help="Modbus TCP port on loopback (default 5020; 0 takes a free one)")
    add("--rtu", action="store_true", help="serve Modbus RTU on a pty instead")
    add("--scpi", action="store_true", help="add an SCPI load on a pty")
    add("--channels", type=_within(int, 1, 1024), default=3, help="cycler channels (default 3)")
    add("--battery-file", type=Path, metavar="SAMPLES", help="play this recording on the first channel")
    add("--speed", type=_within(float, 0.01, 10_000), help="simulated seconds per second, for every instrument")
    add("--lock-step", action="store_true", help="the generator too advances one second per poll")
    add("--wander", nargs="*", metavar="INPUT", help="generator inputs that roam (default: all; none holds it steady)")
    add("--lag-s", type=_within(float, 0, 600), help="the analyser's lag (default 12)")
    add("--fouling", type=_within(float, 0, 1e4), metavar="PERCENT", help="lost per hour (default 1)")
    add("--warm-up-s", type=_within(float, 0, 86_400), help="the generator starts cold, and takes this long to warm up")
    add("--plc", type=_within(float, 1, 1000), metavar="TARGET", help="add a PLC whose own loop holds this target")
    add("--fault", action="append", default=[], metavar="KIND@START[+SECONDS][=SIZE]", help="such as leak@600+900=0.2")
    add("--make", type=_within(int, 0, 2**32), metavar="N", help="a generator with other constants, drawn from N")
    add("--seed", type=_within(int, 0, 2**32), default=0)
    add("--table", type=Path, metavar="FILE", help=f"write {_TABLE_ROWS:,} settled generator readings as CSV, and exit")
    add("--log", type=Path, metavar="FILE", help="write a historian's export of the plant under its PLC, and exit")
    add("--days", type=_within(float, 0.01, 366), default=14.0, help="the length of that log (default 14)")
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    generator = _generator(args)
    if args.log:
        return _write_log(args.log, generator, args.days)
    return _write_table(args.table, generator) if args.table else _serve(args, generator)


def _generator(args: argparse.Namespace) -> "Generator":
    from drivers.sim.discharge import RANGES
    from drivers.sim.faults import Fault
    from drivers.sim.generator import Generator
    from drivers.sim.logs import in_service
    from drivers.sim.plc import Plc

    if unknown := [name for name in args.wander or () if name not in RANGES]:
        raise InputError(f"--wander: there is no input {unknown[0]}; choose from {', '.join(RANGES)}")
    try:
        faults = [Fault.parse(text) for text in args.fault]
    except ValueError as error:
        raise InputError(f"--fault {error}") from None
    generator = Generator(args.seed) if args.make is None else replace(Generator.drawn(args.make), seed=args.seed)
    generator.wander = list(RANGES)
    if args.plc or args.log or any(fault.kind == "local" for fault in faults):
        in_service(generator).plc = Plc(args.plc or round(generator.ozone))
    if args.wander is not None:
        generator.wander = args.wander
    if args.lag_s is not None:
        generator.analyser.lag_s = args.lag_s
    if args.warm_up_s is not None:
        generator.warm_up_s, generator.cold = args.warm_up_s, float(args.warm_up_s > 0)
    per_hour = (0.15 / 24 if args.log else 1.0) if args.fouling is None else args.fouling
    generator.fouling_per_s = per_hour / 100 / 3600
    generator.script += faults
    return generator


def _write_log(path: Path, generator: "Generator", days: float) -> int:
    from drivers.sim.logs import logged_on_change, service_log

    rows = logged_on_change(service_log(generator, days))
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("tag", "time", "value", "quality"), *rows])
    note(f"Wrote {len(rows):,} simulated rows to {path}.")
    return 0


def _write_table(path: Path, generator: "Generator") -> int:
    from drivers.sim.generator import steady_table

    table = steady_table(_TABLE_ROWS, generator.seed, design=generator.design)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([table, *zip(*(column.round(5).tolist() for column in table.values()), strict=True)])
    note(f"Wrote {_TABLE_ROWS:,} simulated rows to {path}.")
    return 0


def _serve(args: argparse.Namespace, generator: "Generator") -> int:
    from daemon.demo.cells import fading_channel, recorded_channel
    from drivers.sim.bench import DEFAULT_PORT, Bench
    from drivers.sim.cycler import Cycler
    from drivers.sim.ozone import Supply
    from drivers.sim.scpi import Load
    from drivers.sim.sections import all_sections

    if args.speed and args.lock_step:
        raise InputError("give --speed or --lock-step, not both")
    speed = args.speed or 1.0
    step_s = min(max(speed, 1.0), 20.0) if args.speed else 20.0
    channels = [fading_channel(number, args.speed, step_s) for number in range(args.channels)]
    if args.battery_file:
        channels[0] = recorded_channel(args.battery_file, args.speed)
    supply = Supply(generator, None if args.lock_step else speed)
    load = Load(fading_channel(speed=speed, step_s=1.0)) if args.scpi else None

    # Blocked before the server's thread starts, so that the thread inherits the mask and only sigwait sees them.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    port = DEFAULT_PORT if args.port is None else args.port
    with Bench(Cycler(channels), supply, load, port=port, rtu=args.rtu) as bench:
        cycler_period_s = min(max(10 / speed, 0.002), 1.0) if args.speed else 0.02
        ozone_period_s = 0.02 if args.lock_step else max(1 / speed, 0.005)
        sections = all_sections(bench, cycler_period_s, ozone_period_s)
        config = f'site = "sim"\nstate_dir = "state"\n\n{sections}'
        if args.json:
            print_record({"url": bench.url, "load_url": bench.load_url or None, "config": config}, as_json=True)
        else:
            print(config, end="")
        sys.stdout.flush()
        note(f"Simulating on {bench.url}. The config above reads it. Ctrl-C stops.")
        signal.sigwait(_STOP_SIGNALS)
    return 0


def _within(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return value

    return number
