"""`prognosd registers`: the Modbus server's map, for the PLC's programmer."""

import argparse
import math
import sys

from config.errors import ConfigError
from config.meaning import SHARE
from daemon.cli.options import add_config_option
from daemon.cli.output import add_json_option, print_rows, write_csv
from daemon.registry import load_config
from daemon.sinks.modbus.registers import MappedTag, RegisterMap


def configure(parser: argparse.ArgumentParser) -> None:
    add_config_option(parser)
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    if not config.modbus_server:
        raise ConfigError(f"{args.config}: there is no [modbus_server], so there are no registers")
    rows = [_row(mapped) for mapped in RegisterMap(config.modbus_server, config)]
    if args.json:
        print_rows(rows, as_json=True)
    else:
        write_csv(sys.stdout, list(rows[0]), (list(row.values()) for row in rows))
    return 0


def _row(mapped: MappedTag) -> dict[str, object]:
    point, tag = mapped.point, mapped.tag
    return {
        "address": mapped.address,
        "reference": mapped.address + (40_001 if mapped.address < 9_999 else 400_001),
        "words": point.width,
        "type": point.type,
        "order": point.order,
        "scale": point.scale,
        "offset": point.offset,
        "value": mapped.value,
        "unit": "share of 1" if tag.unit == SHARE else tag.unit,
        "unknown": "NaN" if math.isnan(mapped.unknown) else mapped.unknown,
        "meaning": tag.text,
    }
