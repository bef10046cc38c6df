"""Cutting a stream of bytes into lines, without touching a port."""

import re

MAX_LINE_BYTES = 4096
_LINE_END = re.compile(rb"[\r\n]")


class LineFramer:
    """Only a line that was heard from its start to its end, in good time, comes out. CR, LF or both end a line."""

    def __init__(self, deadline_s: float, *, has_parity: bool = False) -> None:
        self._has_parity = has_parity  # then a NUL stands for a byte that failed the check
        self.has_seen_end = self._ended_by_silence = False
        self._deadline_s = deadline_s
        self._partial = b""
        self._started_at = 0.0
        self._spoiled = False
        self.dropped = 0

    @property
    def in_line(self) -> bool:
        return bool(self._partial)

    def restart(self, *, spoiled: bool) -> None:
        """Forget the line so far. If `spoiled`, what comes up to the next line end is a tail, and is dropped."""
        self._partial, self._spoiled = b"", spoiled

    def feed(self, data: bytes, now: float) -> list[bytes]:
        if self._partial and now - self._started_at > self._deadline_s:
            self._spoiled = True
        *ends, rest = _LINE_END.split(data)
        if ends and not self.has_seen_end:
            self.has_seen_end = True
            self._spoiled |= self._ended_by_silence  # so that was a stall, and this may be its tail
        return self._cut(ends, rest, now)

    def end_line(self, now: float) -> list[bytes]:
        """Take what has come as a whole line, for an instrument that sends no line end."""
        self._ended_by_silence = True
        return self._cut([b""], b"", now)

    def _cut(self, ends: list[bytes], rest: bytes, now: float) -> list[bytes]:
        lines = []
        for end in ends:
            line = (self._partial + end).lstrip()
            if self._spoiled or len(line) > MAX_LINE_BYTES or (self._has_parity and 0 in line):
                self.dropped += bool(line)
            elif line:
                lines.append(line)
            self.restart(spoiled=False)
        if not self._partial:
            self._started_at = now
        self._partial = (self._partial + rest).lstrip()[: MAX_LINE_BYTES + 1]
        return lines
