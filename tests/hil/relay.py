"""A relay in front of a real broker, for the ways of misbehaving that Mosquitto cannot be set to show."""

import socket
import threading
import time
from contextlib import suppress

PUBLISH, SUBSCRIBE = 3, 8


class MqttRelay:
    """`treat(topic, payload)` gives "ignore", "close", "refuse" (a subscription, whose payload is None) or None."""

    def __init__(self, broker_port, treat=lambda topic, payload: None, pause_s=0.0):
        self.treat, self.pause_s = treat, pause_s
        self.connections = 0
        self._broker_port = broker_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            suppress(OSError, IndexError),
            client,
            socket.create_connection(("127.0.0.1", self._broker_port)) as broker,
        ):
            for each in (client, broker):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_copy, args=(broker, client), daemon=True).start()
            try:
                with client.makefile("rb") as incoming:
                    self._forward(incoming, client, broker)
            finally:
                broker.shutdown(socket.SHUT_RDWR)

    def _forward(self, incoming, client, broker):
        head, body = _packet(incoming)
        properties = int(body[6] == 5)  # the daemon sends none, which takes one byte on MQTT 5
        while True:
            treatment = None
            if head[0] >> 4 == PUBLISH:
                end = 2 + int.from_bytes(body[:2])
                treatment = self.treat(body[2:end].decode(), body[end + 2 + properties :])
                time.sleep(self.pause_s)
            elif head[0] >> 4 == SUBSCRIBE:
                treatment = self.treat(body[4 + properties : -1].decode(), None)
            if treatment == "close":
                return
            if treatment == "refuse":
                client.sendall(bytes([0x90, 3 + properties]) + body[:2] + bytes(properties) + b"\x80")
            elif treatment is None:
                broker.sendall(head + body)
            head, body = _packet(incoming)


def _packet(incoming):
    head, length = bytes([incoming.read(1)[0]]), 0
    while len(head) == 1 or head[-1] & 0x80:
        head += bytes([incoming.read(1)[0]])
        length |= (head[-1] & 0x7F) << 7 * (len(head) - 2)
    return head, incoming.read(length)


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_RDWR)
