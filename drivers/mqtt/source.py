"""Points that others publish on an MQTT broker."""

import asyncio
import math
import secrets
from collections.abc import Mapping

from config.devices import Device, Link
from drivers.errors import LinkError
from drivers.mqtt.connection import BrokerError, Connection
from drivers.mqtt.credentials import Credentials
from drivers.mqtt.payload import number, parse, sent_wall
from drivers.pushed import HeldValue, PointKey, PushedSource
from drivers.reader import Exchange, ProbeTrace
from drivers.reading import Freshness, Instant
from drivers.source import Listener

PING_S = 1.0
MOST_MESSAGES, MOST_BYTES = 1000, 1 << 22  # on one topic in a second
SHOWN_BYTES = 400  # of a payload, in a probe
CLOCK_STEP_S = 1.0  # many senders cut their time to whole seconds


class _Topic:
    def __init__(self) -> None:
        self.points: list[PointKey] = []
        self.absence = ""  # why nothing has come, where that is known
        self.sample: bytes | None = None
        self._second, self._messages, self._bytes = 0, 0, 0

    def is_flooded(self, size: int, mono: float) -> bool:
        if int(mono) != self._second:
            self._second, self._messages, self._bytes = int(mono), 0, 0
        self._messages += 1
        self._bytes += size
        return self._messages > MOST_MESSAGES or self._bytes > MOST_BYTES


class MqttSource(PushedSource):
    """A clean session at QoS 0, so that the broker neither queues a message for us nor repeats one.

    A message can still be held up in a stalled connection. What follows the answer to a ping left the broker after that
    ping was sent, so a message is believed only soon after a ping that has been answered.
    """

    def __init__(
        self, name: str, link: Link, devices: Mapping[str, Device], listener: Listener, writable: frozenset[str]
    ) -> None:
        super().__init__(name, link, devices, listener, writable)
        self._access = link.broker_access()
        self._credentials = Credentials(self._access, f"links.{name}")
        self._max_age_s = {
            key: point.max_age_s or devices[key[0]].valid_for_s(link) for key, point in self._points.items()
        }
        self._topics: dict[str, _Topic] = {}
        self._stamps: dict[PointKey, tuple[float, float]] = {}  # the sender's time of the newest value, and that value
        self._pinged_mono = self._proven_mono = 0.0

    async def _receive(self) -> None:
        self._topics = {}
        for key, point in self._points.items():
            self._topics.setdefault(point.topic or "", _Topic()).points.append(key)
        client_id = self._access.client_id or f"prognosd-in-{secrets.token_hex(5)}"
        connection = Connection(self._access, self._credentials, client_id)
        connection.on_message, connection.on_subscribed = self._on_message, self._on_subscribed
        pings = None
        try:
            await connection.open()
            self._pinged_mono = self._proven_mono = self._mono()
            connection.on_read = lambda: self._note_pong(connection)
            for topic in self._topics:
                connection.subscribe(topic, qos=0)
            self._on_connected()
            pings = asyncio.create_task(self._keep_pinging(connection))
            await connection.keep_alive()
        except BrokerError as error:
            raise LinkError(f"no connection to the broker at {self._link.endpoint.carrier}: {error}") from None
        finally:
            if pings:
                pings.cancel()
            if connection.is_open:
                connection.say_goodbye()
            connection.abort("stopped")

    async def _keep_pinging(self, connection: Connection) -> None:
        while True:
            await asyncio.sleep(PING_S)
            if connection.is_open and not connection.awaits_pong:
                self._pinged_mono = self._mono()
                connection.ping()

    def _note_pong(self, connection: Connection) -> None:
        if not connection.awaits_pong:
            self._proven_mono = self._pinged_mono

    def _on_subscribed(self, topic: str, refusal: str | None) -> None:
        if refusal:
            self._topics[topic].absence = f"the broker refused the subscription to {topic}: {refusal}"

    def _on_message(self, name: str, payload: bytes, retained: bool) -> None:
        if (topic := self._topics.get(name)) is None:
            return
        now, topic.sample = self._listener.now(), payload[:SHOWN_BYTES]
        if retained:
            topic.absence = f"only a retained message has come on {name}, and its age is unknown"
            for key in topic.points:
                self._discard(key)
            return
        try:
            if topic.is_flooded(len(payload), now.mono):
                raise ValueError(
                    f"{name} is over the limit of {MOST_MESSAGES} messages or {MOST_BYTES >> 20} MiB a second"
                )
            if now.mono - self._proven_mono > PING_S + 2 * max(self._link.timeout_s, 0.5):
                raise ValueError("the message may be old: the connection to the broker had stalled")
            document = parse(payload)
        except ValueError as error:
            for key in topic.points:
                self._hold_for(key, str(error), now.mono)
            return
        for key in topic.points:
            try:
                self._take(key, document, now)
            except ValueError as error:
                self._hold_for(key, str(error), now.mono)

    def _take(self, key: PointKey, document: object, now: Instant) -> None:
        point, max_age_s = self._points[key], self._max_age_s[key]
        raw, wall = number(document, point.path), sent_wall(document, point)
        if wall is None:
            return self._hold_for(key, raw, now.mono)
        newest_wall, newest_raw = self._stamps.get(key, (-math.inf, 0.0))
        # Once the newest is too old itself, the age alone decides: the sender's clock may have been set back.
        if abs(now.wall - newest_wall) <= max_age_s and (
            wall < newest_wall or (wall, raw) == (newest_wall, newest_raw)
        ):
            return self._discard(key)
        age_s = now.wall - wall - (CLOCK_STEP_S if wall.is_integer() else 0.0)
        if age_s > max_age_s or wall - now.wall > max_age_s:
            side = "old" if age_s > 0 else "ahead of this machine's clock"
            raise ValueError(f"the message's own time is {abs(now.wall - wall):.0f} s {side}")
        self._stamps[key] = wall, raw
        return self._hold_for(key, raw, now.mono - max(age_s, 0.0))

    def _hold_for(self, key: PointKey, raw: float | str, read_mono: float) -> None:
        self._hold(key, HeldValue(raw, Freshness(read_mono, read_mono + self._max_age_s[key])))

    def _discard(self, key: PointKey) -> None:
        self._states[key[0]].health.discarded += 1

    def _why_absent(self, key: PointKey, *, is_stale: bool) -> str:
        name = self._points[key].topic or ""
        if is_stale:
            return f"stale: nothing new has come on {name} for {self._max_age_s[key]:g} s"
        return (name in self._topics and self._topics[name].absence) or f"nothing has come on {name}"

    def _trace(self, device: str) -> ProbeTrace:
        return ProbeTrace(
            [
                Exchange(request=name, reply=topic.sample.decode(errors="replace"))
                for name, topic in self._topics.items()
                if topic.sample and any(key[0] == device for key in topic.points)
            ]
        )
