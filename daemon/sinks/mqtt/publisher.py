"""Turns a result into a topic and a payload, and hands it on."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from daemon.core.clock import Clock
from daemon.core.messages import Delivery, Message
from daemon.sinks.mqtt.outbox import Outbox
from drivers.reading import Instant


def _plain_number(value: Any) -> object:
    return value.item()  # a numpy scalar


encode_json = msgspec.json.Encoder(enc_hook=_plain_number).encode


class Publisher:
    def __init__(self, site: str, outbox: Outbox, clock: Clock, send_now: Callable[[str, bytes, bool], None]) -> None:
        self.site = site
        self._outbox = outbox
        self._clock = clock
        self._send_now = send_now
        self._stream_name = outbox.stream.name.encode()

    def publish(self, name: str, message: Message, at: Instant) -> None:
        topic = f"prognosd/{self.site}/{message.topic.replace('{name}', name)}"
        second, millisecond = divmod(int(at.wall * 1000), 1000)
        # The fields of Envelope, spliced in front of the message's own.
        payload = b'{"ts":"%s.%03dZ","seq":%d,"stream":"%s","clock_synced":%s,%s' % (
            _utc_text(second),
            millisecond,
            self._outbox.stream.next_seq(topic),
            self._stream_name,
            b"true" if self._clock.synced else b"false",
            encode_json(message)[1:],
        )
        if message.delivery is Delivery.LIVE:
            self._send_now(topic, payload, message.retained)
        else:
            self._outbox.put(topic, payload, at.wall, message.retained, message.delivery)


@lru_cache(maxsize=4)
def _utc_text(second: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second)).encode()
