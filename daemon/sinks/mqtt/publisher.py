"""Turns a message into a topic and a payload, and hands it to the outbox.

A durable message is first stored in the history, in the transaction that holds the rows which led to it. It stays there
until the outbox has it safely. So a kill cannot lose it, and one that is sent again has the same `seq`.
"""

import time
from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Annotated

import msgspec

from daemon.core.clock import Clock
from daemon.core.messages import Delivery, Message, encode_json
from daemon.sinks.mqtt.outbox import Outbox
from daemon.storage.history import History
from drivers.reading import Instant

_TABLE = "CREATE TABLE IF NOT EXISTS unsent (id INTEGER PRIMARY KEY, topic TEXT, payload BLOB, wall REAL, retained INT)"


class Envelope(msgspec.Struct):
    """The fields in front of every payload."""

    ts: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$")]
    seq: Annotated[int, msgspec.Meta(ge=1)]
    stream: str
    clock_synced: bool


class Publisher:
    def __init__(
        self, site: str, outbox: Outbox, history: History, clock: Clock, send_now: Callable[[str, bytes, bool], None]
    ) -> None:
        self.site = site
        self._outbox, self._history, self._clock, self._send_now = outbox, history, clock, send_now
        self._stream_name = outbox.stream.name.encode()
        self._in_outbox: deque[tuple[int, int]] = deque()  # each stored message's place in the outbox, and its id
        history.create(_TABLE)
        for row in history.query("SELECT * FROM unsent WHERE id > ? ORDER BY id", (outbox.progress.last_durable,)):
            self._queue(*row)
        self._last_id = outbox.progress.last_durable

    def publish(self, name: str, message: Message, at: Instant) -> None:
        topic, payload = self.encode(name, message, at)
        if message.delivery is Delivery.LIVE:
            self._send_now(topic, payload, message.retained)
        elif message.durable:
            self._last_id += 1
            row = self._last_id, topic, payload, at.wall, message.retained
            self._history.write("REPLACE INTO unsent VALUES (?, ?, ?, ?, ?)", row, urgent=True)
            self._history.after_commit(partial(self._queue, *row))
        else:
            self._outbox.put(topic, payload, at.wall, message.retained, message.delivery)

    def encode(self, name: str, message: Message, at: Instant) -> tuple[str, bytes]:
        topic = f"prognosd/{self.site}/{message.topic.replace('{name}', name)}"
        second, millisecond = divmod(int(at.wall * 1000), 1000)
        # The fields of Envelope, spliced in front of the message's own.
        return topic, b'{"ts":"%s.%03dZ","seq":%d,"stream":"%s","clock_synced":%s,%s' % (
            _utc_text(second),
            millisecond,
            self._outbox.stream.next_seq(topic),
            self._stream_name,
            b"true" if self._clock.synced else b"false",
            encode_json(message)[1:],
        )

    def forget_safe(self) -> None:
        """Take out of the history what the broker has accepted, or the outbox has synced to its own file."""
        last_id = None
        while self._in_outbox and self._in_outbox[0][0] <= self._outbox.safe_up_to:
            last_id = self._in_outbox.popleft()[1]
        if last_id:
            self._history.write("DELETE FROM unsent WHERE id <= ?", (last_id,), urgent=True)

    def _queue(self, message_id: int, topic: str, payload: bytes, wall: float, retained: bool) -> None:
        progress = self._outbox.progress
        progress.last_durable = message_id
        self._outbox.put(topic, payload, wall, bool(retained), Delivery.RESULT)
        self._in_outbox.append((progress.newest, message_id))


@lru_cache(maxsize=4)
def _utc_text(second: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second)).encode()
