"""The daemon's end of the Unix socket."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from daemon.core.commands import AnyCommand
from daemon.core.local import SOCKET_NAME, Answer, ProbeRequest, StatusRequest, socket_address
from daemon.errors import USER_ERRORS
from daemon.sinks.mqtt.publisher import encode_json

Request = StatusRequest | ProbeRequest | AnyCommand
REQUEST_TIMEOUT_S = 10.0
_REQUESTS: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)


async def serve_local(state_dir: Path, handle: Callable[[Request], Awaitable[object]]) -> asyncio.Server:
    async def answer(line: bytes) -> Answer:
        try:
            return Answer(msgspec.Raw(encode_json(await handle(_REQUESTS.decode(line)))))
        except (msgspec.DecodeError, *USER_ERRORS) as error:
            return Answer(error=str(error))

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError):  # the client left, stalled, or sent too long a line
                line = await asyncio.wait_for(reader.readline(), REQUEST_TIMEOUT_S)
                writer.write(encode_json(await answer(line)) + b"\n")
                await writer.drain()
        finally:
            writer.close()

    with socket_address(state_dir) as address:
        server = await asyncio.start_unix_server(converse, address, start_serving=False)
    # Whoever can connect can command the daemon.
    (state_dir / SOCKET_NAME).chmod(0o660)
    await server.start_serving()
    return server
