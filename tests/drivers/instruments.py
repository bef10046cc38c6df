"""Instruments that misbehave on request. They share no code with the drivers, nor with pymodbus."""

import asyncio
import struct
from collections import deque
from typing import NamedTuple

NEVER = float("inf")


class Seen(NamedTuple):
    unit: int
    function: int
    address: int
    count: int


class Instrument:
    """Answers in order after `delay(request)` seconds, as one processor would.

    While it is late, a `queueing` one keeps further requests, a `deaf` one loses them, and a `reordering` one answers
    them at once.
    """

    def __init__(self, manner="queueing"):
        self.manner = manner
        self.delay = lambda request: 0.002
        self.requests = []
        self.times = []
        self.backlog = deque()
        self.busy = False

    def delay_once(self, seconds, when):
        usual = self.delay

        def delay(request):
            if not when(request):
                return usual(request)
            self.delay = usual
            return seconds

        self.delay = delay

    def answer(self, request, reply, send):
        loop = asyncio.get_running_loop()
        self.requests.append(request)
        self.times.append(loop.time())
        seconds = self.delay(request)
        if seconds == NEVER or (self.busy and self.manner == "deaf"):
            return
        if self.manner == "reordering":
            loop.call_later(seconds, send, reply)
            return
        self.backlog.append((seconds, reply, send))
        if not self.busy:
            self.work()

    def work(self):
        self.busy = bool(self.backlog)
        if self.busy:
            seconds, reply, send = self.backlog.popleft()
            asyncio.get_running_loop().call_later(seconds, lambda: (send(reply), self.work()))


def with_crc(message):
    crc = 0xFFFF
    for byte in message:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return message + struct.pack("<H", crc)


def words(text, start=0):
    """Registers from literal hexadecimal words."""
    return dict(enumerate((int(word, 16) for word in text.split()), start))


class Modbus(Instrument):
    """Any unit id reads the same tables. An address that is not in a table is refused with exception 2."""

    def __init__(self, scheme, holding=(), *, inputs=(), coils=(), discrete=(), manner="queueing"):
        super().__init__(manner)
        self.framing = scheme.partition("+")[0]
        self.holding = dict(holding)
        self.tables = {1: dict(coils), 2: dict(discrete), 3: self.holding, 4: dict(inputs)}
        self.limit = 2000
        self.echoes = False
        self.alter = lambda request, message: message
        self.number = lambda transaction: transaction
        self.length = len
        self.padding = b""
        self.sender = None
        self.enron = False

    @property
    def writes(self):
        return [request for request in self.requests if request.function > 4]

    def receive(self, data, send):
        if self.echoes:
            send(data[:5])
            asyncio.get_running_loop().call_later(0.001, send, data[5:])
        if self.framing == "tcp":
            assert data[2:6] == struct.pack(">HH", 0, len(data) - 6)
            message = data[6:]
        elif self.framing == "rtu":
            message = data[:-2]
            assert with_crc(message) == data
        else:
            checked = bytes.fromhex(data.removeprefix(b":").removesuffix(b"\r\n").decode())
            assert sum(checked) % 256 == 0
            message = checked[:-1]
        request = Seen(*struct.unpack_from(">BBHH", message))
        self.answer(request, self.frame(self.alter(request, self.serve(request, message)), data[:2]), send)

    def frame(self, message, transaction=b"\0\0"):
        if self.sender is not None:
            message = bytes([self.sender]) + message[1:]
        if self.framing == "tcp":
            return self.number(transaction) + struct.pack(">HH", 0, self.length(message)) + message + self.padding
        if self.framing == "rtu":
            return with_crc(message)
        return b":" + (message + bytes([-sum(message) % 256])).hex().upper().encode() + b"\r\n"

    def serve(self, request, message):
        unit, function, address, count = request
        table = self.tables.get(function, self.holding)
        addresses = range(address, address + (1 if function == 6 else count))
        if len(addresses) > self.limit:
            return bytes([unit, function | 0x80, 3])
        if any(address not in table for address in addresses):
            return bytes([unit, function | 0x80, 2])
        if function in (6, 16):
            table.update(
                zip(addresses, struct.unpack(f">{len(addresses)}H", message[-2 * len(addresses) :]), strict=True)
            )
            return message[:6]
        if function in (1, 2):
            data = sum(table[address] << bit for bit, address in enumerate(addresses)).to_bytes(
                -(-count // 8), "little"
            )
        else:
            data = b"".join(table[address].to_bytes(4 if self.enron else 2) for address in addresses)
        return bytes([unit, function, len(data)]) + data


# By name: the link's keys that it needs, and the attributes that make a Modbus instrument behave so.
QUIRKS = {
    "none": ({}, {}),
    "pause": ({"connect_delay_s": 0.1}, {}),
    "swapped id": ({"tolerate": ["transaction-id"]}, {"number": lambda sent: sent[::-1]}),
    "id + 1": ({"tolerate": ["transaction-id"]}, {"number": lambda sent: (int.from_bytes(sent) + 1).to_bytes(2)}),
    "id - 1": ({"tolerate": ["transaction-id"]}, {"number": lambda sent: (int.from_bytes(sent) - 1).to_bytes(2)}),
    "fixed id": ({"tolerate": ["transaction-id"]}, {"number": lambda sent: b"\0\1"}),
    "unit 0": ({"tolerate": ["unit-id"]}, {"sender": 0}),
    "unit 255": ({"tolerate": ["unit-id"]}, {"sender": 255}),
    "long header": ({"tolerate": ["length"]}, {"length": lambda message: len(message) + 3}),
    "short header": ({"tolerate": ["length"]}, {"length": lambda message: len(message) - 1}),
    "padded": ({"tolerate": ["length"]}, {"padding": b"\0"}),
    "all at once": (
        {"tolerate": ["transaction-id", "unit-id", "length"]},
        {"number": lambda sent: sent[::-1], "sender": 0, "padding": b"\0", "length": lambda message: 0},
    ),
}


def with_quirk(instrument, quirk):
    """Returns the link's keys."""
    link, attributes = QUIRKS[quirk]
    vars(instrument).update(attributes)
    return link


class Talker(Instrument):
    """A text instrument. `replies` maps each literal query, with its terminator, to a literal reply."""

    def __init__(self, replies=(), manner="queueing"):
        super().__init__(manner)
        self.replies = dict(replies)

    def receive(self, data, send):
        if data in self.replies:
            self.answer(data, self.replies[data], send)
