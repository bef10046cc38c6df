"""`prognosd status`."""

import argparse
import time
from collections.abc import Sequence
from typing import Any

from daemon.cli.alarms import ask_daemon
from daemon.cli.options import add_config_option
from daemon.cli.output import Row, add_json_option, print_rows, span_text
from daemon.core.local import NotRunning, ScreenRequest, StatusRequest
from daemon.core.messages import Alarm
from daemon.core.status import RecentEvent, Screen

# To fit one screen, long tables show the rows that most need attention.
MOST_ROWS = 12
EVENTS_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_config_option(parser)
    parser.add_argument("--all", action="store_true", help=f"show more than {MOST_ROWS} rows of a table")
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    try:
        if args.json:
            document = ask_daemon(args.config, StatusRequest(), dict[str, Any])
            print_rows([document], as_json=True)
            return 0 if document["healthy"] else 1
        screen = ask_daemon(args.config, ScreenRequest(), Screen)
    except NotRunning as error:
        if args.json:
            print_rows([{"running": False, "reason": str(error)}], as_json=True)
        return 1
    verdict = "NEEDS ATTENTION" if not screen.healthy else "has warnings" if screen.alarms else "running normally"
    clock = "" if screen.clock_synced else ", clock not synchronised"
    print(f"site {screen.site}: {verdict}, up {span_text(screen.uptime_s)}{clock}")
    most = None if args.all else MOST_ROWS
    _print_table([_alarm_row(alarm) for alarm in screen.alarms], most)
    for table in screen.tables:
        _print_table(table, most)
    _print_table([_event_row(event) for event in screen.events[:EVENTS_SHOWN]], most)
    return 0 if screen.healthy else 1


def _print_table(table: Sequence[Row], most: int | None) -> None:
    if table:
        print()
        print_rows(table[:most], as_json=False)
    if most and len(table) > most:
        print(f"and {len(table) - most} more; --all shows them")


def _alarm_row(alarm: Alarm) -> Row:
    severity = f"{alarm.severity}, acknowledged" if alarm.acknowledged else alarm.severity.upper()
    return {"alarm": severity, "source": f"{alarm.group}/{alarm.name}", "code": alarm.code, "message": alarm.message}


def _event_row(event: RecentEvent) -> Row:
    when = time.strftime("%m-%d %H:%M:%S", time.localtime(event.wall))
    return {"time": when, "source": event.source, "event": f"{event.kind}: {event.message}"}
