"""Real brokers and OPC UA servers on loopback, and a relay that can stall or cut the way to them."""

import asyncio
import functools
import json
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.hil.rig import MOSQUITTO, Broker, Subscriber, free_port

NAMESPACE = "urn:test:plant"
LOGIN = "operator", "s3cret"


@contextmanager
def mosquitto(*settings, login=None):
    """Yields the broker, and a client to publish with."""
    if not MOSQUITTO:
        pytest.skip("Mosquitto is not installed")
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(folder, *settings).start()
        try:
            sender = Subscriber(broker.port, "nothing", login=login)
            yield broker, sender
            sender.close()
        finally:
            broker.stop()


def publish(sender, topic, payload, retain=False):
    body = json.dumps(payload) if isinstance(payload, dict) else payload
    sender.client.publish(topic, body, qos=1, retain=retain).wait_for_publish(30)


class Relay:
    """While it is stalled, it keeps what comes, as a congested network does."""

    def __init__(self, port, is_stalled=None):
        self.stalled = False
        self.connections = 0
        self._target, self._is_stalled, self._writers = port, is_stalled or (lambda: self.stalled), set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers |= {writer, far_writer}
        with suppress(asyncio.CancelledError):
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        try:
            with suppress(OSError):
                while data := await reader.read(65536):
                    while self._is_stalled() and not reader.at_eof() and not writer.is_closing():
                        await asyncio.sleep(0.02)
                    if not self._is_stalled():
                        writer.write(data)
        finally:
            writer.close()


class OpcUaServer:
    """asyncua's, on a thread. It takes plain and encrypted sessions, anonymous or with LOGIN."""

    def __init__(self):
        self.port, self.logins = free_port(), []
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self._folder = tempfile.TemporaryDirectory()
        self.certificate = Path(self._folder.name, "server.der")
        self._loop, self._nodes = asyncio.new_event_loop(), {}
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.call(self._start())

    def call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    def set(self, name, value, status="Good"):
        """Makes the variable `ns=2;s=NAME` if need be."""
        self.call(self._set(name, value, status))

    def get_user(self, server, username=None, password=None, certificate=None):
        from asyncua.crypto.permission_rules import User, UserRole

        self.logins.append((username, certificate))
        return User(role=UserRole.User) if username is None or (username, password) == LOGIN else None

    async def _start(self):
        from asyncua import Server, ua
        from asyncua.crypto.cert_gen import setup_self_signed_certificate
        from cryptography.x509.oid import ExtendedKeyUsageOID

        server = self.server = Server(user_manager=self)
        await server.init()
        key, uses = self.certificate.with_name("key.pem"), [ExtendedKeyUsageOID.SERVER_AUTH]
        await setup_self_signed_certificate(key, self.certificate, server.get_application_uri(), "plc", uses, {})
        await server.load_certificate(self.certificate)
        await server.load_private_key(key)
        server.set_endpoint(self.url)
        policies = ua.SecurityPolicyType
        server.set_security_policy([policies.NoSecurity, policies.Basic256Sha256_SignAndEncrypt])
        self._plant = await server.nodes.objects.add_folder(await server.register_namespace(NAMESPACE), "Plant")
        await server.start()

    async def _set(self, name, value, status):
        from asyncua import ua

        if name not in self._nodes:
            self._nodes[name] = await self._plant.add_variable(f"ns=2;s={name}", f"2:{name}", value)
        data = ua.DataValue(ua.Variant(value), ua.StatusCode(getattr(ua.StatusCodes, status)))
        await self.server.write_attribute_value(self._nodes[name].nodeid, data)


opcua_server = functools.cache(OpcUaServer)  # it takes seconds to start, so the tests share one
