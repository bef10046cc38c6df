"""The daemon's end of the Unix socket."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from daemon.core.dispatch import union_of
from daemon.core.engine import Engine
from daemon.core.local import (
    SOCKET_NAME,
    AlarmsRequest,
    LocalAnswer,
    ProbeRequest,
    ScreenRequest,
    StatusRequest,
    socket_address,
)
from daemon.core.messages import Reply, encode_json
from daemon.core.sources import Sources
from daemon.core.status import Status
from daemon.errors import USER_ERRORS, InputError

REQUEST_TIMEOUT_S = 10.0
log = logging.getLogger(__name__)


class LocalServer:
    def __init__(self, state_dir: Path, engine: Engine, sources: Sources, status: Callable[[], Status]) -> None:
        self._socket, self._engine, self._sources, self._status = state_dir / SOCKET_NAME, engine, sources, status
        self._requests = union_of([StatusRequest, ScreenRequest, AlarmsRequest, ProbeRequest, *engine.commands.types])
        self._closing = ExitStack()

    async def open(self) -> bool:
        """Returns whether the socket was there already, which means that the last run was killed."""
        was_left = self._socket.exists()
        try:
            # The address stays good while it serves: from Python 3.13 on, closing the server looks it up again.
            address = self._closing.enter_context(socket_address(self._socket.parent))
            server = await asyncio.start_unix_server(self._converse, address, start_serving=False)
            self._closing.callback(server.close)
            self._closing.callback(self._socket.unlink)
            # Whoever can connect can command the daemon.
            self._socket.chmod(0o660)
            await server.start_serving()
        except OSError as error:  # a full disk must not stop polling
            log.error("cannot make %s, so the command line cannot reach this daemon: %s", SOCKET_NAME, error)
        return was_left

    def close(self) -> None:
        with suppress(OSError):  # the disk may have turned read-only
            self._closing.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError):  # the client left, stalled, or sent too long a line
                line = await asyncio.wait_for(reader.readline(), REQUEST_TIMEOUT_S)
                try:
                    answer = LocalAnswer(msgspec.Raw(encode_json(await self._result(line))))
                except (msgspec.DecodeError, *USER_ERRORS) as error:
                    answer = LocalAnswer(error=str(error))
                writer.write(encode_json(answer) + b"\n")
                await writer.drain()
        finally:
            writer.close()

    async def _result(self, line: bytes) -> object:
        match request := msgspec.json.decode(line, type=self._requests):
            case StatusRequest():
                return self._status().document()
            case ScreenRequest():
                return self._status().screen()
            case AlarmsRequest():
                return self._engine.alarms.worst_first()
            case ProbeRequest(device):
                return await self._sources.source_of(device).probe(device)
        # The answer waits for the disk, so that what it reports survives a kill.
        replies: asyncio.Queue[Reply] = asyncio.Queue()
        history = self._engine.ports.history
        self._engine.commands.execute(request, lambda reply: history.after_commit(lambda: replies.put_nowait(reply)))
        if not (reply := await replies.get()).ok:
            raise InputError(reply.message)
        return reply.message
