"""Instruments that answer queries or push lines."""

from asyncio import sleep

import pytest

from tests.drivers.instruments import Talker
from tests.drivers.plant import in_skipped_time, last_poll, polling

LOAD = """
period_s = 0.05
points.v = { query = "V?", unit = "V" }
points.i = { query = "I?", unit = "A" }
"""
REPLIES = {b"V?\n": b"3.71\n", b"I?\n": b"2.0\n"}
PUSHED = "fields = 2\npoints.v = { field = 0 }\npoints.i = { field = 1 }"
SCHEMES = ["serial", "serial+tcp"]


def assert_never_mixed_and_recovered(watch):
    assert set(watch.values("v")) == {3.71, None}
    assert set(watch.values("i")) == {2.0, None}
    assert not watch.polls[-1].faults


@pytest.mark.parametrize(
    ("reply", "options", "expected"),
    [
        (b"+3.710000E+00\r\n", "", 3.71),
        (b" -.5\r", "", -0.5),
        (b"3.71V\n", ', unit = "V"', 3.71),
        (b"1.25 AH\n", ', unit = "Ah"', 1.25),
        (b"Q?\r\n3.71\r\n", "", 3.71),
        (b"1, 3710 ,0\n", ", field = 1, scale = 0.001", 3.71),
        (b"*10#1.013,0\r", ", pattern = '^\\*10#([^,]*),0$'", 1.013),
        (b"20\n", ", bit = 2", 1),
        (b"3710mV\n", ', unit = "V"', "not in the point's unit"),
        (b"2.0A\n", ', unit = "V"', "not in the point's unit"),
        (b"3,71\n", "", "not a number"),
        (b"3.7 1\n", "", "not a number"),
        (b"3.\xff1\n", "", "not in the point's unit"),
        (b"1_0\n", "", "not in the point's unit"),
        (b"nan\n", "", "not a number"),
        (b"9.91E37\n", "", "no data"),
        (b"1e999\n", "", "no data"),
        (b"-999\n", ", invalid = [-999]", "no data"),
        (b"1,2\n", ", field = 2", "no field 2"),
        (b"1\n2\n", "", "more lines came"),
    ],
)
@in_skipped_time
async def test_what_counts_as_a_number(reply, options, expected):
    poll = await last_poll("serial", Talker({b"Q?\n": reply}), f'points.p = {{ query = "Q?"{options} }}', seconds=0.5)
    if isinstance(expected, str):
        assert poll.values["p"] is None
        assert expected in poll.faults["p"]
    else:
        assert poll.values["p"] == expected


@pytest.mark.parametrize("manner", ["queueing", "deaf", "reordering"])
@pytest.mark.parametrize("late_s", [0.25, 0.435, 0.5, 0.9, 20])
@pytest.mark.parametrize("late_query", REPLIES)
@in_skipped_time
async def test_a_late_line_is_never_the_next_answer(late_query, late_s, manner):
    load = Talker(REPLIES, manner)
    async with polling("serial", load, LOAD, retry_max_s=1) as watch:
        await sleep(0.3)
        load.delay_once(late_s, lambda query: query == late_query)
        await sleep(late_s + 2)
    assert_never_mixed_and_recovered(watch)


@pytest.mark.parametrize("scheme", SCHEMES)
@in_skipped_time
async def test_an_instrument_that_stalls_twice_is_still_not_misread(scheme):
    load = Talker(REPLIES)
    async with polling(scheme, load, LOAD) as watch:
        await sleep(0.3)
        delays = iter([0.3, 0.3])
        load.delay = lambda query: next(delays, 0.02)
        await sleep(4)
    assert_never_mixed_and_recovered(watch)


@in_skipped_time
async def test_a_message_of_the_instruments_own_does_not_shift_the_answers():
    load = Talker(REPLIES)
    async with polling("serial", load, LOAD) as watch:
        await sleep(0.3)
        load.delay_once(0.01, lambda query: query == b"V?\n" and not watch.wire.send(b"OVER TEMP\n"))
        await sleep(1)
    assert_never_mixed_and_recovered(watch)


@pytest.mark.parametrize("stall_s", [0.25, 0.5, 2])
@pytest.mark.parametrize("scheme", SCHEMES)
@in_skipped_time
async def test_neither_half_of_a_stalled_reply_is_published(scheme, stall_s):
    load = Talker({b"V?\n": b"3."})
    async with polling(scheme, load, 'period_s = 0.05\npoints.v = { query = "V?" }') as watch:
        await sleep(0.01)
        load.replies.clear()
        await sleep(stall_s)
        watch.wire.send(b"71\n")
        load.replies[b"V?\n"] = b"4.2\n"
        await sleep(4)
    assert set(watch.values("v")) - {None} == {4.2}


@pytest.mark.parametrize("points", [LOAD, "period_s = 0.05\npoints.v = {}"])
@in_skipped_time
async def test_an_endless_line_times_out(points):
    async with polling("serial", Talker(), points) as watch:
        for _ in range(100):
            watch.wire.send(b"1" * 100)
            await sleep(0.01)
    assert len(watch.polls) >= 1
    assert set(watch.values("v")) == {None}


@in_skipped_time
async def test_points_with_one_query_share_it_and_the_gap_is_kept():
    load = Talker({b"ALL?\r\n": b"3.71;2.0\n", b"T?\r\n": b"25\n"})
    points = """
    terminator = "\\r\\n"
    separator = ";"
    points.v = { query = "ALL?", field = 0 }
    points.i = { query = "ALL?", field = 1 }
    points.t = { query = "T?" }
    """
    poll = await last_poll("serial+tcp", load, points, seconds=0.5, gap_s=0.1)
    assert poll.values == {"v": 3.71, "i": 2.0, "t": 25}
    assert load.requests == [b"ALL?\r\n", b"ALL?\r\n", b"T?\r\n"]  # the first gets the line in step
    assert load.times[2] - load.times[1] >= 0.1


@pytest.mark.parametrize("scheme", SCHEMES)
@in_skipped_time
async def test_only_whole_pushed_lines_are_readings(scheme):
    chunks = [b"71,2\r\n", b"3.5,2\r\n", b"Zeroing\r\n", b"3.", b"71,2\r\n", b"3.6,2\r", b"9,3.7,2\r", b"3.8,x\n"]
    async with polling(scheme, Talker(), "period_s = 2\n" + PUSHED) as watch:
        for chunk in chunks:
            await sleep(1)
            watch.wire.send(chunk)
        await sleep(0.1)
        report = await watch.poller.probe("d")
        assert watch.health().discarded == 4
        await sleep(6)
    assert watch.values("v") == [3.5, 3.6, 3.8, None]
    assert watch.values("i") == [2, 2, None, None]
    assert watch.polls[1].at.mono - watch.polls[0].at.mono == pytest.approx(4)
    assert report.exchanges[0].reply == "3.8,x"
    assert [online for _, online, _ in watch.changes] == [True, False]
