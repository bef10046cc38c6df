"""The bytes of one link, on a serial port or a TCP connection. Nothing here blocks the event loop."""

import asyncio
import errno
import fcntl
import io
import os
import socket
import termios
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from config.devices import Link
from config.endpoint import SerialLine, TcpAddress
from drivers.errors import ClosedError, LinkError, PortError
from drivers.threads import on_own_thread

MIN_OPEN_TIMEOUT_S = 2.0  # a name lookup or a USB adapter may take longer than a reply
MAX_SILENCES = 3  # timeouts in a row with not a byte between them, after which a connection is given up
MAX_BUSY_SPELLS = 20  # of a timeout each, for which a line may go on answering old requests
NEVER_SILENT = "the line is never silent: noise, or another master"

Handle = socket.socket | io.RawIOBase


class LinkPort:
    """Opens on demand and closes at the first error. `receive` gets the bytes as they come."""

    def __init__(self, link: Link, receive: Callable[[bytes], None], on_open: Callable[[], None]) -> None:
        self._link = link
        self.carrier = link.endpoint.carrier
        self.character_s = self.carrier.character_s if isinstance(self.carrier, SerialLine) else 0.0
        self._receive = receive
        self._on_open = on_open
        self.loop = asyncio.get_running_loop()
        self.is_open = False
        self.heard_at = 0.0  # loop times
        self.sent_at = 0.0
        self.deadline = 0.0  # of the latest wait
        self._opened_at = 0.0
        self._handle: Handle | None = None
        self._descriptor = -1
        self._opening: Future[Handle] | None = None
        self._failure = ""
        self._retry_at = 0.0
        self._silences = 0
        self._bytes_heard = 0
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        # The link's devices share a failure, instead of each waiting out its own.
        if self.loop.time() < self._retry_at:
            raise PortError(self._failure)
        # A call that still hangs is waited for again, so that threads do not pile up behind it.
        if not self._opening or (self._opening.done() and self._opening.exception()):
            self._opening = self._start_opening()
        opening = self._opening
        deadline = self.loop.time() + max(self._link.timeout_s, MIN_OPEN_TIMEOUT_S)
        while not opening.done():
            if not await self._pause(deadline):
                raise PortError(self._fail(f"cannot open {self.carrier}: timed out"))
        if self._opening is not opening:
            raise PortError(f"{self.carrier} was closed")
        self._opening = None
        try:
            self._handle = opening.result()
        except (OSError, termios.error, ValueError) as error:
            raise PortError(self._fail(f"cannot open {self.carrier}: {_cause(error)}")) from None
        self._descriptor = self._handle.fileno()
        self.loop.add_reader(self._descriptor, self._read)
        self.is_open = True
        self._opened_at = self.loop.time()
        self._failure = f"{self.carrier} was closed"
        self._on_open()
        if self._link.connect_delay_s:
            await self.listen(self._link.connect_delay_s)

    def close(self) -> None:
        if self._opening:
            self._opening.add_done_callback(_close_unwanted)
            self._opening = None
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._handle:
            self.loop.remove_reader(self._descriptor)
            if isinstance(self.carrier, SerialLine):
                with suppress(termios.error):
                    termios.tcflush(self._descriptor, termios.TCOFLUSH)  # or close() waits for it to drain
            _release(self._handle)
            self._handle = None
            self.is_open = False
        self._wake()

    def drop(self, cause: str) -> None:
        """Close because of a fault, which whoever is waiting gets as the reason."""
        self._failure = f"lost {self.carrier}: {cause}"
        if self.heard_at < self._opened_at:  # it never worked, so do not hurry back
            self._fail(self._failure)
        self.close()

    def send(self, data: bytes) -> None:
        if self.is_open:
            self.sent_at = self.loop.time()
            try:
                if os.write(self._descriptor, data) == len(data):
                    return
                self.drop("it takes no more data")
            except OSError as error:
                self.drop(_cause(error))
        raise ClosedError(self._failure)

    async def wait(self, deadline: float) -> bool:
        """Wait for more bytes. False at the deadline, however many keep coming."""
        if not self.is_open:
            raise ClosedError(self._failure)
        return await self._pause(deadline)

    async def wait_for_silence(self, seconds: float) -> None:
        """Return once nothing has come for `seconds`, including what the event loop has not seen yet."""
        give_up = self.loop.time() + seconds + self._link.timeout_s + 256 * self.character_s
        while self.is_open:
            self._read()
            if self.loop.time() >= self.heard_at + seconds:
                return
            if self.heard_at + seconds > give_up:
                raise LinkError(NEVER_SILENT)
            await self.wait(self.heard_at + seconds)

    async def wait_for_lull(self, seconds: float, noise_bytes: int) -> None:
        """Return after a spell of `seconds` without a reply. An idle RS-485 line may still give a stray byte."""
        for _ in range(MAX_BUSY_SPELLS):
            heard = self._bytes_heard
            await self.listen(seconds)
            if self._bytes_heard - heard <= noise_bytes:
                return
        raise LinkError(NEVER_SILENT)

    async def listen(self, seconds: float) -> None:
        deadline = self.loop.time() + seconds
        while await self.wait(deadline):
            pass

    def note_timeout(self) -> None:
        """Start afresh where the silence may be our own: a rebooted peer or a replaced adapter need give no error."""
        self._silences += 1
        if self._has_moved(self.carrier) if isinstance(self.carrier, SerialLine) else self._silences >= MAX_SILENCES:
            self.close()

    def _has_moved(self, line: SerialLine) -> bool:
        try:
            return self.is_open and not os.path.samestat(Path(line.path).stat(), os.fstat(self._descriptor))
        except OSError:
            return True

    async def _pause(self, deadline: float) -> bool:
        if self.loop.time() >= deadline:
            return False
        self.deadline = deadline
        # An earlier timer is left to run out and set the next, which is cheaper than a timer for each exchange.
        if self._timer is None or self._timer.when() > deadline:
            if self._timer:
                self._timer.cancel()
            self._timer = self.loop.call_at(deadline, self._on_timer)
        self._waiter = self.loop.create_future()
        await self._waiter
        return True

    def _on_timer(self) -> None:
        self._timer = None
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, 4096)
        except BlockingIOError:
            return
        except OSError as error:
            self.drop(_cause(error))
            return
        if data:
            self.heard_at = self.loop.time()
            self._silences = 0
            self._bytes_heard += len(data)
            self._receive(data)
            self._wake()
        else:
            self.drop("closed by the other end")

    def _fail(self, reason: str) -> str:
        self._failure = reason
        self._retry_at = self.loop.time() + self._link.retry_s
        return reason

    def _start_opening(self) -> Future[Handle]:
        def open_carrier() -> Handle:
            if isinstance(self.carrier, SerialLine):
                return _open_serial(self.carrier)
            return _connect(self.carrier, max(self._link.timeout_s, MIN_OPEN_TIMEOUT_S))

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed meanwhile
                self.loop.call_soon_threadsafe(self._wake)

        opening = on_own_thread(f"open {self.carrier}", open_carrier)
        opening.add_done_callback(wake)
        return opening


def _connect(address: TcpAddress, timeout_s: float) -> Handle:
    connection = socket.create_connection(address, timeout_s)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setblocking(False)
    return connection


def _open_serial(line: SerialLine) -> Handle:
    import serial

    # The inter-byte timeout sets VMIN to 1, so that an empty read means a hang-up and nothing else.
    port = serial.Serial(
        line.path, line.baud, line.data_bits, line.parity, line.stop_bits, inter_byte_timeout=0, exclusive=True
    )
    try:
        fcntl.ioctl(port, termios.TIOCEXCL)  # pyserial's lock keeps out only the programs that ask for it
        if line.parity != "N":
            check_parity(port.fileno())
    except (OSError, termios.error):
        _release(port)
        raise
    return port


def check_parity(descriptor: int) -> None:
    """pyserial only sends parity. With this a bad byte reads as NUL; to leave it out would turn 3.71 into 371."""
    flags, *rest = termios.tcgetattr(descriptor)
    termios.tcsetattr(descriptor, termios.TCSANOW, [flags & ~(termios.IGNPAR | termios.PARMRK) | termios.INPCK, *rest])


def _release(handle: Handle) -> None:
    if not isinstance(handle, socket.socket):
        with suppress(OSError):
            fcntl.ioctl(handle, termios.TIOCNXCL)  # on a pty, it would outlast the descriptor
    with suppress(OSError):
        handle.close()


def _close_unwanted(opening: Future[Handle]) -> None:
    if not opening.exception():
        _release(opening.result())


def _cause(error: Exception) -> str:
    number = error.args[0] if error.args else None
    if number in (errno.EWOULDBLOCK, errno.EBUSY):
        return "in use by another program"
    if isinstance(error, termios.error):
        return "it does not accept this baud rate or format"
    if isinstance(error, socket.gaierror):
        return str(error.strerror)
    return os.strerror(number) if isinstance(number, int) else str(error)
