"""`prognosd status`."""

import argparse
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from daemon.cli.output import add_json_option, cell_text, note, print_rows
from daemon.core.local import NotRunning, StatusRequest, ask
from daemon.core.status import Status

# To fit one screen, long tables show the rows that most need attention.
MOST_ROWS = 12
EVENTS_SHOWN = 5
Table = list[dict[str, object]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, required=True, metavar="FILE", help="the config file")
    parser.add_argument("--all", action="store_true", help=f"show more than {MOST_ROWS} rows of a table")
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from config.loader import load_config, state_dir_of

    try:
        status = ask(state_dir_of(args.config), StatusRequest(), Status)
    except NotRunning as error:
        load_config(args.config)  # a mistake in it is the likelier cause
        note(f"prognosd: {error}")
        if args.json:
            print_rows([{"running": False, "reason": str(error)}], as_json=True)
        return 1
    if args.json:
        print_rows([status], as_json=True)
    else:
        _print_summary(status)
        for table in (_devices(status), _cells(status), _generators(status), _control(status), _events(status)):
            _print_table(table, None if args.all else MOST_ROWS)
    return 0 if status.healthy else 1


def _print_summary(status: Status) -> None:
    broker, outbox = status.broker, status.outbox
    clock = "" if status.clock_synced else ", clock not synchronised"
    age = f" (oldest {_span(outbox.oldest_age_s)})" if outbox.oldest_age_s else ""
    print(f"site {status.site}: up {_span(status.uptime_s)}{clock}")
    print(f"broker {broker.address}: {'online' if broker.online else f'OFFLINE, {cell_text(broker.reason)}'}")
    print(f"outbox: {outbox.backlog} waiting{age}, {outbox.dropped} dropped, {outbox.refused} refused")
    for fault in status.faults:
        print(f"FAULT: {cell_text(fault)}")


def _print_table(table: Sequence[Mapping[str, object]], most: int | None) -> None:
    if table:
        print()
        print_rows(table[:most], as_json=False)
    if most and len(table) > most:
        print(f"and {len(table) - most} more; --all shows them")


def _devices(status: Status) -> Table:
    return [
        {
            "device": device.name,
            "state": "online" if device.online else "OFFLINE",
            "polls": device.polls,
            "failed": device.failures,
            "skipped": device.skipped,
            "discarded": device.discarded,
            "reason": device.reason,
        }
        for device in sorted(status.devices, key=lambda device: device.online)
    ]


def _cells(status: Status) -> Table:
    return [
        {
            "cell": cell.name,
            "cycle": cell.cycle,
            "SOH": None if cell.soh is None else f"{cell.soh:.1%}",
            "RUL": cell.rul_cycles,
            "90% interval": None if cell.rul_low is None else f"{cell.rul_low} to {cell_text(cell.rul_high)}",
            "model": _model(cell.model_version, cell.pinned),
            "to retrain": f"{cell.misses}/{cell.retrain_after}",
            "note": cell.reason or cell.activity,
        }
        for cell in sorted(status.batteries.values(), key=lambda cell: (cell.rul_cycles is None, cell.rul_cycles))
    ]


def _generators(status: Status) -> Table:
    return [
        {
            "generator": ozone.name,
            "estimate": None if ozone.estimate is None else f"{ozone.estimate:.4g} {ozone.unit or ''}",
            "analyser": _short(ozone.measured),
            "recent error": _short(ozone.recent_error),
            "model": _model(ozone.model_version, ozone.pinned),
            "to retrain": f"{ozone.misses}/{ozone.retrain_after}",
            "note": ozone.reason or (ozone.paused and f"not learning: {ozone.paused}") or ozone.state,
        }
        for ozone in status.ozone.values()
    ]


def _control(status: Status) -> Table:
    return [
        {
            "control": control.name,
            "mode": control.mode,
            "target": control.target,
            "setpoints": control.setpoints,
            "hold": control.hold or control.reason,
        }
        for control in status.control.values()
    ]


def _events(status: Status) -> Table:
    return [
        {
            "time": time.strftime("%m-%d %H:%M:%S", time.localtime(event.wall)),
            "source": event.source,
            "event": f"{event.kind}: {event.message}",
        }
        for event in status.events[:EVENTS_SHOWN]
    ]


def _model(version: int | None, pinned: bool) -> str | None:
    return None if version is None else f"v{version}{' pinned' if pinned else ''}"


def _short(value: float | None) -> str | None:
    return None if value is None else f"{value:.4g}"


def _span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
