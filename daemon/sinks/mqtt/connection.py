"""One connection to the broker: a paho client driven by the event loop, with no thread and no queue of its own."""

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from config.service import Mqtt, Tls
from daemon.errors import InputError

CONNECT_TIMEOUT_S = 10.0
MOST_IN_FLIGHT = 200
# MQTT 3.1.1 has no way for the broker to state its limit. This is Mosquitto's default.
IN_FLIGHT_UNSTATED = 20
LARGEST_INCOMING_PACKET = 1 << 20
CLOSED_AT_ONCE = "the broker closed the connection at once; check tls, the client certificate and version"


class BrokerError(Exception):
    """The broker cannot be reached, refused us, or went away."""


class Credentials:
    """What the config's files hold. They are read up front, so that a missing one is an error at start."""

    def __init__(self, settings: Mqtt) -> None:
        self.password = _read_password(settings)
        self.tls = _tls_context(settings.tls) if settings.tls else None


class Connection:
    """Never reconnected: paho would send its own copy of the backlog again, past the broker's limit."""

    def __init__(self, settings: Mqtt, credentials: Credentials, client_id: str, will_topic: str) -> None:
        self.on_ack: Callable[[int, ReasonCode], None] = lambda packet_id, reason: None
        self.on_message: Callable[[bytes, bool], None] = lambda payload, retained: None
        self.on_read: Callable[[], None] = lambda: None
        self.window = IN_FLIGHT_UNSTATED
        self.largest_packet = 1 << 28
        self.is_open = False
        self._settings = settings
        self._is_v5 = settings.version == "5"
        self._loop = asyncio.get_running_loop()
        self._answered = asyncio.Event()
        self._lost = asyncio.Event()
        self._reason = "the connection closed"
        self._socket: socket.socket | None = None
        self._awaits_writable = False
        protocol = paho.MQTTv5 if self._is_v5 else paho.MQTTv311
        self._client = paho.Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False
        )
        self._client.max_inflight_messages_set(0)
        self._client.will_set(will_topic, b"offline", qos=1, retain=True)
        if settings.username:
            self._client.username_pw_set(settings.username, credentials.password)
        if credentials.tls:
            self._client.tls_set_context(credentials.tls)

    async def open(self) -> None:
        settings, client = self._settings, self._client
        properties = None
        if self._is_v5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.MaximumPacketSize = LARGEST_INCOMING_PACKET
        try:
            await _on_own_thread(
                lambda: client.connect(settings.host, settings.broker_port, settings.keepalive_s, properties=properties)
            )
        except (BrokenPipeError, ConnectionResetError) as error:
            raise BrokerError(CLOSED_AT_ONCE) from error
        except (OSError, UnicodeError) as error:
            raise BrokerError(str(error)) from error
        opened = client.socket()
        if not isinstance(opened, socket.socket):
            raise BrokerError(CLOSED_AT_ONCE)
        self._socket = opened
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_socket_close = lambda *_: self._forget_socket()
        client.on_publish = lambda _client, _data, packet_id, reason, _properties: self.on_ack(packet_id, reason)
        client.on_message = lambda _client, _data, message: self.on_message(bytes(message.payload), message.retain)
        self._loop.add_reader(opened, self._read)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await self._answered.wait()
        except TimeoutError:
            self._reason = "no answer to CONNECT"
        if not self.is_open:
            raise BrokerError(self._reason)

    async def keep_alive(self) -> None:
        """Raises BrokerError when the connection ends."""
        while not self._lost.is_set():
            try:
                async with asyncio.timeout(1):
                    await self._lost.wait()
            except TimeoutError:
                self._client.loop_misc()
                self._watch_writes()
        raise BrokerError(self._reason)

    def publish(self, topic: str, payload: bytes, retain: bool) -> int:
        """Returns the packet id that `on_ack` will name."""
        packet_id = self._client.publish(topic, payload, 1, retain).mid
        self._watch_writes()
        return packet_id

    def subscribe(self, topic: str) -> None:
        if self._is_v5:
            # Otherwise a retained command looks like a fresh one to whoever is subscribed as it is published.
            self._client.subscribe(topic, options=SubscribeOptions(qos=1, retainAsPublished=True))
        else:
            self._client.subscribe(topic, qos=1)

    def acknowledge_promptly(self) -> None:
        """A broker that uses Nagle's algorithm, as Mosquitto does by default, holds its next PUBACK for our TCP ACK."""
        if self._socket:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def say_goodbye(self) -> None:
        """Disconnect so that the broker does not publish the will."""
        self._client.disconnect()
        self.abort("stopped")

    def abort(self, reason: str) -> None:
        if not self._lost.is_set():
            self._reason = reason
        if opened := self._socket:
            self._forget_socket()
            opened.close()
        self._end()

    def _read(self) -> None:
        try:
            self._client.loop_read()
            # TLS may hold decrypted bytes that the event loop cannot see.
            while isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
                self._client.loop_read()
        except Exception as error:
            self.abort(f"cannot follow the broker: {error!r}")
        self._watch_writes()
        self.on_read()

    def _watch_writes(self) -> None:
        if self._socket and self._client.want_write() != self._awaits_writable:
            self._awaits_writable = not self._awaits_writable
            if self._awaits_writable:
                self._loop.add_writer(self._socket, self._write)
            else:
                self._loop.remove_writer(self._socket)

    def _write(self) -> None:
        self._client.loop_write()
        self._watch_writes()

    def _forget_socket(self) -> None:
        if self._socket:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket = None

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: ReasonCode, limits: Properties | None) -> None:
        if reason.is_failure:
            hint = '; try version = "3.1.1" under [mqtt]' if "protocol version" in str(reason) else ""
            self._reason = f"the broker refused the connection: {reason}{hint}"
            self._end()
            return
        if self._is_v5:
            self.window = min(getattr(limits, "ReceiveMaximum", MOST_IN_FLIGHT), MOST_IN_FLIGHT)
            self.largest_packet = getattr(limits, "MaximumPacketSize", self.largest_packet)
        self.is_open = True
        self._answered.set()

    def _on_disconnect(self, _client: Any, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        if not self._lost.is_set() and str(reason) != "Unspecified error":
            self._reason = f"the connection closed: {reason}"
        elif not self._answered.is_set():
            self._reason = CLOSED_AT_ONCE
        self._end()

    def _end(self) -> None:
        self.is_open = False
        self._answered.set()
        self._lost.set()


def _on_own_thread(work: Callable[[], object]) -> "asyncio.Future[object]":
    """The exit waits for a pool's threads, and a name lookup or a handshake can hang for longer than systemd allows."""
    outcome: Future[object] = Future()
    outcome.set_running_or_notify_cancel()

    def perform() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    waited_for = asyncio.wrap_future(outcome)
    threading.Thread(target=perform, name="connect to the broker", daemon=True).start()
    return waited_for


def _read_password(settings: Mqtt) -> str | None:
    if settings.password_credential:
        folder = os.environ.get("CREDENTIALS_DIRECTORY")
        if not folder:
            raise InputError("mqtt.password_credential: systemd passed no credentials; add LoadCredential= to the unit")
        key, path = "password_credential", Path(folder, settings.password_credential)
    elif settings.password_file:
        key, path = "password_file", Path(settings.password_file)
    else:
        return None
    try:
        return path.read_text("utf-8").rstrip("\r\n")
    except OSError as error:
        raise InputError(f"mqtt.{key}: cannot read the password from {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"mqtt.{key}: the password in {path} is not UTF-8 text") from None


def _tls_context(tls: Tls) -> ssl.SSLContext:
    key, path = "ca_file", tls.ca_file
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            key, path = "cert_file", f"{tls.cert_file} with its key"
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise InputError(f"mqtt.tls.{key}: cannot load {path}: {error.strerror or error}") from error
    return context
