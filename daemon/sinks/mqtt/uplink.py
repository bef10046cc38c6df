"""Keeps a connection to the broker, and drains the outbox through it."""

import asyncio
import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from config.service import Mqtt
from daemon.sinks.mqtt.outbox import Outbox
from daemon.sinks.mqtt.status import BrokerStatus
from drivers.mqtt.connection import BrokerError, Connection, Will
from drivers.mqtt.credentials import Credentials

FIRST_RETRY_S, LONGEST_RETRY_S = 0.25, 5.0
# A connection that ends sooner counts as a failed try, or a broker that keeps dropping us would be hammered.
STEADY_S = 3.0
FLUSH_S = 2.0
QUOTA_EXCEEDED = 0x97
# Some brokers answer a message that they dislike by closing the connection. After this many in a row, it is set aside.
MOST_STRIKES = 4
PACKET_OVERHEAD = 10
MOST_AT_ONCE = 4

log = logging.getLogger(__name__)


class Uplink:
    CONNECTING = "connecting"

    def __init__(
        self,
        settings: Mqtt,
        credentials: Credentials,
        site: str,
        outbox: Outbox,
        greetings: Callable[[], Iterable[tuple[str, bytes]]],
        on_command: Callable[[bytes, bool], None],
    ) -> None:
        """`greetings` are published, retained, on each connect."""
        self.settings = settings
        self._site = site
        self._greetings = greetings
        self.credentials = credentials
        self._status_topic = f"prognosd/{site}/status"
        self._outbox = outbox
        self._on_command = on_command
        self._connection: Connection | None = None
        self._reason: str | None = self.CONNECTING
        self._unqueued: deque[tuple[str, bytes, bool]] = deque()
        self._in_flight: dict[int, tuple[str, bool]] = {}  # packet id: topic, and whether it came from the outbox
        self._answers: dict[int, ReasonCode] = {}
        self._refused_topics: set[str] = set()
        self._has_answered = False
        self._suspect, self._strikes = 0, 0
        self._resuming = False

    @property
    def is_online(self) -> bool:
        return self._connection is not None

    def greet(self, greetings: Iterable[tuple[str, bytes]]) -> None:
        self._unqueued += ((topic, payload, True) for topic, payload in greetings)
        self._pump()

    def status(self) -> BrokerStatus:
        return BrokerStatus(f"{self.settings.host}:{self.settings.broker_port}", self._reason is None, self._reason)

    def send_now(self, topic: str, payload: bytes, retain: bool) -> None:
        """Send ahead of the backlog if connected, and otherwise never."""
        if self._connection:
            self._unqueued = deque(waiting for waiting in self._unqueued if waiting[0] != topic)
            self._unqueued.append((topic, payload, retain))
            self._pump()

    async def run(self) -> None:
        self._outbox.on_ready = self._pump
        retry_s = FIRST_RETRY_S
        while True:
            client_id = self.settings.client_id_at(self._site)
            connection = Connection(self.settings, self.credentials, client_id, Will(self._status_topic, b"offline"))
            steady_at = math.inf
            try:
                await connection.open()
                self._begin(connection)
                steady_at = time.monotonic() + STEADY_S
                await connection.keep_alive()
            except BrokerError as error:
                if self._reason in (None, self.CONNECTING) or (
                    "refused the" in str(error) and str(error) != self._reason
                ):
                    log.warning("broker %s is offline, so messages are queued: %s", self.status().address, error)
                self._reason = str(error)
                self._blame_oldest()
            except asyncio.CancelledError:
                await self._sign_off(connection)
                raise
            finally:
                connection.abort("stopped")
                self._connection = None
                self._outbox.set_online(False)
            if time.monotonic() >= steady_at:
                retry_s = FIRST_RETRY_S
            # Jitter keeps a plant's boxes from all returning in the same instant.
            await asyncio.sleep(retry_s * random.uniform(0.5, 1))
            retry_s = min(retry_s * 2, LONGEST_RETRY_S)

    def _begin(self, connection: Connection) -> None:
        log.info("broker %s is online", self.status().address)
        self._connection, self._reason = connection, None
        self._in_flight, self._answers, self._has_answered = {}, {}, False
        standing = [(entry.topic, entry.payload) for entry in self._outbox.standing_results()]
        opening = [(self._status_topic, b"online"), *self._greetings(), *standing]
        self._unqueued = deque((topic, payload, True) for topic, payload in opening)
        connection.on_ack = self._answers.__setitem__
        connection.on_read = self._on_read
        if self.settings.commands:
            connection.on_message = lambda _topic, payload, retained: self._on_command(payload, retained)
            connection.subscribe(f"prognosd/{self._site}/commands", retain_as_published=True)
        self._outbox.set_online(True)
        self._pump()

    def _pump(self) -> None:
        """Send a few messages, and come back for more once the polls have had their turn."""
        if not self._resuming and all(self._send_next() for _ in range(MOST_AT_ONCE)):
            self._resuming = True
            asyncio.get_running_loop().call_soon(self._resume)

    def _resume(self) -> None:
        self._resuming = False
        self._pump()

    def _send_next(self) -> bool:
        """False if there is nothing to send, or no room. A suspect message goes alone, so that the blame is its own."""
        connection = self._connection
        if not (connection and connection.is_open) or len(self._in_flight) >= (
            1 if self._strikes else connection.window
        ):
            return False
        if self._unqueued:
            topic, payload, retain = self._unqueued.popleft()
            self._in_flight[connection.publish(topic, payload, retain)] = topic, False
            return True
        if not (taken := self._outbox.take()):
            return False
        entry, retain = taken
        if len(entry.payload) + len(entry.topic) + PACKET_OVERHEAD > connection.largest_packet:
            self._refuse_unsent(entry.number, entry.topic, "Packet too large")
        elif entry.number == self._suspect and self._strikes >= MOST_STRIKES:
            self._refuse_unsent(entry.number, entry.topic, "Implementation specific error")
        else:
            self._in_flight[connection.publish(entry.topic, entry.payload, retain)] = entry.topic, True
        return True

    def _refuse_unsent(self, number: int, topic: str, reason_name: str) -> None:
        """Answer for the broker, under an id that no packet has, so that the entry is settled in its turn."""
        self._in_flight[-number] = topic, True
        self._answers[-number] = ReasonCode(PacketTypes.DISCONNECT, reason_name)
        self._settle_answered()

    def _on_read(self) -> None:
        self._has_answered |= bool(self._answers)
        self._settle_answered()
        if self._in_flight and self._connection:
            self._connection.acknowledge_promptly()
        self._pump()

    def _settle_answered(self) -> None:
        """Settle in the order of sending, whatever the order of the answers."""
        while self._connection and (packet_id := next(iter(self._in_flight), None)) in self._answers:
            assert packet_id is not None
            reason = self._answers.pop(packet_id)
            if reason.value == QUOTA_EXCEEDED:
                # A refusal for now only: start again from this message after a pause.
                self._has_answered = False
                self._connection.abort("the broker's quota is exceeded")
                return
            topic, was_queued = self._in_flight.pop(packet_id)
            refusal = str(reason) if reason.is_failure else None
            if refusal and topic not in self._refused_topics:
                self._refused_topics.add(topic)
                log.error("the broker refuses messages on %s: %s", topic, refusal)
            if was_queued:
                self._outbox.settle(refusal)
                self._strikes = 0

    def _blame_oldest(self) -> None:
        oldest = self._outbox.oldest_taken
        if self._connection and self._has_answered and oldest:
            self._strikes = self._strikes + 1 if oldest.number == self._suspect else 1
            self._suspect = oldest.number

    async def _sign_off(self, connection: Connection) -> None:
        """Give the backlog a moment, then say offline. If that is not accepted either, the will says it."""
        await self._wait_while(lambda: self._outbox.progress.backlog > 0)
        self.send_now(self._status_topic, b"offline", True)
        await self._wait_while(self._owes_status)
        if connection.is_open and not self._owes_status():
            connection.say_goodbye()

    def _owes_status(self) -> bool:
        return bool(self._unqueued) or (self._status_topic, False) in self._in_flight.values()

    async def _wait_while(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_S):
                while self._connection and self._connection.is_open and condition():
                    await asyncio.sleep(0.005)
