"""The count of unanswered requests, against a unit that loses, refuses and reorders replies as it pleases."""

import random
from contextlib import suppress

import pytest

from drivers.modbus.requests import fits, read_request
from drivers.modbus.unanswered import UnansweredRequests, outvoted

ADDRESSES = (10, 20, 30)


class Unit:
    """Each register holds its address. With `timeout_s = 1`, a clock that stands still writes no request off."""

    def __init__(self, seed, in_order):
        self.chance, self.in_order = random.Random(seed), in_order
        self.unanswered, self.owed, self.now = UnansweredRequests(1), [], 0

    def exchange(self, request):
        chance, address = self.chance, request.message[3]
        self.unanswered.add(request, self.now)
        if chance.random() > 0.1:
            refused = chance.random() < 0.05
            self.owed.append(b"\x01\x83\x06" if refused else request.shape + bytes([address]) * request.shape[2])
        while self.owed and chance.random() < 0.8:
            reply = self.owed.pop(0 if self.in_order else chance.randrange(len(self.owed)))
            assert self.unanswered.settle(reply)
            if fits(request, reply):
                return reply
        raise TimeoutError

    def read(self, address, count):
        request = read_request(1, "holding", address, count)
        while self.unanswered.blocks(request, self.now):
            self.exchange(read_request(1, "holding", address, 3 - count))
        rivals, replies = self.unanswered.rivals(request, self.now), []
        while not replies or not outvoted(rivals, replies):
            replies.append(self.exchange(request))
            if len(replies[-1]) == 3:
                raise TimeoutError
        return sorted(replies)[len(replies) // 2][3]


@pytest.mark.parametrize("in_order", [True, False])
def test_no_read_gives_the_value_of_another_address(in_order):
    believed = 0
    for seed in range(1500):
        unit = Unit(seed, in_order)
        for _ in range(20):
            unit.now += 25 * in_order  # replies in order may be later than any rival is remembered
            address = unit.chance.choice(ADDRESSES)
            with suppress(TimeoutError):
                assert unit.read(address, unit.chance.choice([1, 2, 2])) == address, seed
                believed += 1
    assert believed > 3000


def test_a_lost_request_costs_repeated_reads_for_twenty_timeouts():
    unanswered, lost, fence = UnansweredRequests(0.5), *(read_request(1, "holding", 0, count) for count in (2, 1))
    unanswered.add(lost, 0)
    unanswered.add(fence, 1)
    assert unanswered.blocks(lost, 1)
    assert unanswered.settle(fence.shape + bytes(2))
    assert not unanswered.blocks(lost, 1)
    assert [unanswered.rivals(lost, now) for now in (1, 9.9, 10)] == [1, 1, 0]
    assert not unanswered.settle(lost.shape + bytes(4))
