"""The options that several battery commands share."""

import argparse
from pathlib import Path
from typing import get_args

from daemon.cli.options import positive, seed
from models.cycles.cycle import CycleSettings, DischargeSign
from models.life.forecast import ForecastSettings, Indicator, Method


def add_cycle_options(parser: argparse.ArgumentParser) -> None:
    usual = CycleSettings()
    group = parser.add_argument_group("for files of samples")
    group.add_argument("--cutoff-v", type=positive, metavar="V", help="count charge down to this voltage")
    group.add_argument(
        "--window-v",
        type=positive,
        nargs=2,
        default=usual.window_v,
        metavar=("HIGH", "LOW"),
        help="time the fall between these voltages (default: {} {})".format(*usual.window_v),
    )
    group.add_argument(
        "--discharge-sign",
        choices=get_args(DischargeSign),
        default=usual.discharge_sign,
        help="the sign of the current in a discharge (default: %(default)s)",
    )


def cycle_settings(args: argparse.Namespace) -> CycleSettings:
    return CycleSettings(args.cutoff_v, tuple(args.window_v), args.discharge_sign)


def add_forecast_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--eol-ah", type=positive, required=True, metavar="AH", help="the capacity at end of life")
    parser.add_argument("--method", choices=get_args(Method), default="auto", help="default: %(default)s")
    parser.add_argument("--indicator", choices=get_args(Indicator), default="capacity", help="default: %(default)s")
    parser.add_argument("--seed", type=seed, default=0, metavar="N", help="default: %(default)s")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the forecasts as .png, .svg or .pdf")
    add_cycle_options(parser)


def forecast_settings(args: argparse.Namespace) -> ForecastSettings:
    return ForecastSettings(args.method, args.indicator, args.seed)
