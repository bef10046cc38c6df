"""Talking to systemd: readiness and watchdog notices, and log lines that journald understands."""

import logging
import os
import socket
import sys
from contextlib import suppress

SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}


def notify(state: str) -> None:
    """sd_notify(3). Does nothing outside systemd."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
            manager.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


def ask_for_time() -> None:
    """A start that is still making progress may take another minute."""
    notify("EXTEND_TIMEOUT_USEC=60000000")


def watchdog_period_s() -> float:
    """How often to feed the watchdog: well inside its limit, and at least once a second."""
    return min(1.0, int(os.environ.get("WATCHDOG_USEC", 4_000_000)) / 4e6)


class _Formatter(logging.Formatter):
    """journald adds the time itself, and reads the level from a prefix."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        # A name or a reply from outside must not start a log line of its own.
        text = record.message if record.message.isprintable() else record.message.encode("unicode_escape").decode()
        if "JOURNAL_STREAM" in os.environ:
            return f"<{SYSLOG_PRIORITIES.get(record.levelno, 6)}>{text}"
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()} {text}"


def set_up_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])
