"""The lines of a text link: answers to queries, or whatever an instrument pushes."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from config.devices import Link
from config.endpoint import SerialLine
from drivers.errors import LinkError, SilenceError
from drivers.port import LinkPort
from drivers.text.lines import LineFramer

DOUBT_S = 60.0  # after a lost or extra line, how long each poll must prove that it is in step
MIN_LISTEN_S = 0.05
MAX_WAITING_LINES = 256
TYPICAL_LINE_BYTES = 128  # the time that these take on a slow line is added to the timeout


class TextReply(NamedTuple):
    line: bytes
    asked_at: float  # loop times
    answered_at: float
    has_end: bool = True


class TextClient:
    """A reply does not say what it answers, so one late line would shift every later answer by one query.

    After opening or a timeout, the first reply is thrown away and the line must fall silent. Shifted answers always
    leave one reply over, so for a while after a fault a poll counts only if no further line follows it.

    Silence ends a reply only while the instrument has never ended a line: from any other, such a reply was cut short.
    """

    def __init__(self, link: Link, *, pushed: bool) -> None:
        self.port = LinkPort(link, self._receive, self._on_open)
        self._link = link
        self._pushed = pushed
        self._deadline_s = link.timeout_s + TYPICAL_LINE_BYTES * self.port.character_s
        has_parity = isinstance(self.port.carrier, SerialLine) and self.port.carrier.parity != "N"
        self._framer = LineFramer(self._deadline_s, has_parity=has_parity)
        self._lines: deque[tuple[bytes, float]] = deque(maxlen=MAX_WAITING_LINES)
        self._unwanted = 0
        self._owed = False  # a query of ours was left unanswered
        self._in_step = False  # whoever had the line before us may have left some too
        self._doubt_until = 0.0

    @property
    def discarded(self) -> int:
        return self._unwanted + self._framer.dropped

    async def ask(self, queries: Sequence[bytes]) -> list[TextReply]:
        """The reply to each query, to be believed once `confirm` has passed them."""
        if not self.port.is_open:
            await self.port.open()
        await self._settle()
        if self._owed or not self._in_step:
            await self._exchange(queries[0])
            await self.port.wait_for_lull(self._deadline_s, noise_bytes=1)  # such as the LF of a CR LF
            await self._settle()
            self._owed, self._in_step = False, True
        replies: list[TextReply] = []
        for query in queries:
            if replies:
                await self.port.wait_for_silence(self._link.gap_s)
                self._expect_no_more()
            replies.append(await self._exchange(query))
        return replies

    async def confirm(self, replies: Sequence[TextReply], *, suspect: bool) -> None:
        """Raises LinkError if another line follows `replies`. Waits for one only where there is cause for doubt."""
        if suspect or not replies[-1].has_end or self.port.loop.time() < self._doubt_until:
            slowest_s = max(reply.answered_at - reply.asked_at for reply in replies)
            await self.port.listen(min(MIN_LISTEN_S + 2 * slowest_s, self._deadline_s))
        self._expect_no_more()

    async def next_line(self, deadline: float) -> tuple[bytes, float] | None:
        """The next line and the loop time of its end, or None at the deadline."""
        if not self.port.is_open and not self._lines:
            await self.port.open()
        while not self._lines:
            if not await self.port.wait(deadline):
                self.port.note_timeout()
                return None
        return self._lines.popleft()

    async def _exchange(self, query: bytes) -> TextReply:
        owed, self._owed = self._owed, True
        self.port.send(query)
        deadline = self.port.sent_at + self._deadline_s
        while True:
            while not self._lines:
                if self._framer.in_line and not self._framer.has_seen_end and self.port.heard_at <= deadline:
                    await self._end_by_silence()
                elif not await self.port.wait(deadline):
                    raise self._timed_out(query)
            line, heard_at = self._lines.popleft()
            if line.strip() != query.strip():  # or it is the echo of the query
                self._owed = owed
                return TextReply(line, self.port.sent_at, heard_at, self._framer.has_seen_end)

    async def _end_by_silence(self) -> None:
        heard_at = self.port.heard_at
        await self.port.wait_for_silence(0)  # takes in what the event loop has not seen yet
        silent_at = heard_at + (self._link.reply_gap_s or self._link.timeout_s)
        if self.port.heard_at == heard_at and not await self.port.wait(silent_at):
            self._lines.extend((line, heard_at) for line in self._framer.end_line(heard_at))

    def _timed_out(self, query: bytes) -> SilenceError:
        seen = " (bytes came, but no line end)" if self._framer.in_line else ""
        self.port.note_timeout()
        return SilenceError(f"timeout: no reply to {query.decode().strip()} within {self._link.timeout_s:g} s{seen}")

    def _expect_no_more(self) -> None:
        if self._lines or self._framer.in_line:
            self._owed = True
            raise LinkError("more lines came than were asked for, so none is used")

    async def _settle(self) -> None:
        """Drop what came unasked, and the rest of a line that has only begun."""
        await self.port.wait_for_silence(self._link.gap_s)
        if self._owed or self._lines or self._framer.in_line:
            self._doubt_until = self.port.loop.time() + DOUBT_S
        self._unwanted += len(self._lines)
        self._lines.clear()
        if self._framer.in_line:
            self._framer.restart(spoiled=True)

    def _on_open(self) -> None:
        self._framer.restart(spoiled=self._pushed)  # we may have joined in the middle of a line
        self._in_step = False

    def _receive(self, data: bytes) -> None:
        for line in self._framer.feed(data, self.port.heard_at):
            self._unwanted += len(self._lines) == MAX_WAITING_LINES
            self._lines.append((line, self.port.heard_at))
