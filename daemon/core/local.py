"""How the command line talks to a running daemon: one JSON line each way, on a Unix socket in the state folder."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from daemon.errors import InputError

T = TypeVar("T")
SOCKET_NAME = "prognosd.sock"


class NotRunning(InputError):
    """No daemon answers in that state folder."""


class StatusRequest(msgspec.Struct, tag_field="command", tag="status"):
    pass


class ScreenRequest(msgspec.Struct, tag_field="command", tag="screen"):
    pass


class AlarmsRequest(msgspec.Struct, tag_field="command", tag="alarms"):
    pass


class ProbeRequest(msgspec.Struct, tag_field="command", tag="probe"):
    device: str


class LocalAnswer(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None


@contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """A short name for the socket: its real path may pass the 107 bytes that an address holds."""
    folder = os.open(state_dir, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)


def ask(state_dir: Path, request: msgspec.Struct, reply_type: type[T], timeout_s: float = 10.0) -> T:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        try:
            with socket_address(state_dir) as address:
                connection.connect(address)
            connection.sendall(msgspec.json.encode(request) + b"\n")
            with connection.makefile("rb") as stream:
                line = stream.readline()
        except PermissionError as error:
            raise InputError(f"no permission to reach the daemon in {state_dir}: run this as its user") from error
        except TimeoutError as error:
            raise NotRunning(f"the daemon in {state_dir} did not answer within {timeout_s:g} s") from error
        except (FileNotFoundError, ConnectionError) as error:
            raise NotRunning(f"no daemon is running in {state_dir}") from error
    if not line:
        raise NotRunning(f"the daemon in {state_dir} stopped before it answered")
    answer = msgspec.json.decode(line, type=LocalAnswer)
    if answer.error:
        raise InputError(answer.error)
    return msgspec.json.decode(answer.result, type=reply_type)
