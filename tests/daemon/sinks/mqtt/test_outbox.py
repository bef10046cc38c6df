import asyncio
import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from daemon.core.messages import Delivery, DeviceValues, Event
from daemon.errors import InputError
from daemon.sinks.mqtt import outbox as outbox_module
from daemon.sinks.mqtt.outbox import Outbox
from daemon.sinks.mqtt.publisher import Publisher
from daemon.storage.history import NoHistory
from drivers.reading import Instant
from tests.daemon.disk_full import disk_that_refuses


class Box:
    """An outbox on a clock that the test moves."""

    def __init__(self, folder, cap_bytes=50_000_000):
        self.mono = 0.0
        self.outbox = Outbox(folder, cap_bytes, lambda: self.mono)
        self.noise = random.Random(0)

    def put(self, number, delivery=Delivery.RAW, topic="values", retained=False):
        payload = json.dumps({"n": number, "noise": self.noise.randbytes(60).hex()}).encode()
        self.outbox.put(topic, payload, 1000.0 + number, retained, delivery)

    async def wait(self, seconds=1.0):
        self.mono += seconds
        await self.outbox.step()

    async def drain(self, most=10**9):
        """Play a broker that accepts everything. Returns (number, retain) of each message."""
        self.outbox.set_online(True)
        got = []
        while len(got) < most:
            await self.outbox.step()
            before = len(got)
            while len(got) < most and (taken := self.outbox.take()):
                got.append((json.loads(taken[1].payload)["n"], taken[2]))
                self.outbox.settle(*taken[:2])
            if len(got) == before:
                break
        return got

    async def numbers(self, most=10**9):
        return [number for number, _ in await self.drain(most)]

    def unsaved(self):
        return [entry for lane in self.outbox._lanes.values() for entry in lane.unsaved]

    def kill(self):
        self.outbox.spool.close()


def run(scenario):
    def test(tmp_path):
        asyncio.run(scenario(tmp_path))

    return test


async def stored_backlog(folder, count):
    box = Box(folder)
    for number in range(count):
        box.put(number)
        if number % 50 == 0:
            await box.wait()
    await box.outbox.close()
    return box


@run
async def test_a_backlog_drains_in_order_across_a_kill_with_few_repeats(folder):
    await stored_backlog(folder, 3000)
    box = Box(folder)
    assert box.outbox.status(5000).backlog == 3000
    assert await box.numbers(1500) == list(range(1500))
    box.kill()
    box = Box(folder)
    rest = await box.numbers()
    assert rest == list(range(rest[0], 3000))
    assert 1000 <= rest[0] <= 1500
    assert (box.outbox.backlog, box.outbox.progress.dropped) == (0, 0)


@run
async def test_what_was_sent_but_not_accepted_is_sent_again(folder):
    box = Box(folder)
    await box.drain()
    for number in range(5):
        box.put(number)
    taken = [box.outbox.take() for _ in range(5)]
    box.outbox.settle(*taken[0][:2])
    box.outbox.set_online(False)
    assert await box.numbers() == [1, 2, 3, 4]


@run
async def test_a_kill_loses_only_the_last_second(folder):
    box = Box(folder)
    for number in range(41):
        box.put(number)
        await box.wait(outbox_module.TICK_S)
    box.kill()
    kept = await Box(folder).numbers()
    assert kept == list(range(len(kept)))
    assert (41 - len(kept)) * outbox_module.TICK_S < 1


@run
async def test_a_full_outbox_holds_its_cap_drops_raw_values_first_and_counts_them(folder):
    box = Box(folder, cap_bytes=5_000_000)
    largest = 0
    for number in range(200_000):
        box.put(number, Delivery.RESULT if number % 100 == 0 else Delivery.RAW)
        if number % 1000 == 999:
            await box.wait()
            largest = max(largest, sum(file.stat().st_size for file in folder.iterdir()))
            assert not box.unsaved()
    assert 2_500_000 < largest <= 5_000_000
    assert box.outbox.status(300_000).oldest_age_s == 299_000
    got = await box.numbers()
    raw = [number for number in got if number % 100]
    assert raw == sorted(set(raw)) and got[:250] == list(range(0, 25_000, 100))
    assert set(range(0, 200_000, 100)) | set(range(190_000, 200_000)) <= set(got)
    assert len(got) + box.outbox.progress.dropped == 200_000
    await box.wait(60)
    assert (folder / "outbox.sqlite").stat().st_size < 50_000


@run
async def test_results_go_too_once_nothing_lesser_is_left(folder):
    box = Box(folder, cap_bytes=100_000)
    for number in range(5000):
        box.put(number, Delivery.RESULT)
        if number % 20 == 0:
            await box.wait()
    got = await box.numbers()
    assert got == list(range(box.outbox.progress.dropped, 5000))
    assert got[0] > 0


@run
async def test_a_replay_retains_only_the_newest_value_of_a_topic(folder):
    box = Box(folder)
    for number in range(2000):
        box.put(number, topic=f"rul{number % 2}", retained=True)
    await box.wait()
    assert [number for number, retain in await box.drain() if retain] == [1998, 1999]


@pytest.mark.parametrize("seed", range(10))
def test_any_mix_of_outages_holds_and_restarts_delivers_or_counts_each_message_in_order(tmp_path, seed):
    topics = {f"topic{number}": Delivery(number % 3) for number in range(6)}
    cap_bytes = 120_000 if seed % 2 else 10**8

    async def scenario():
        chance = random.Random(seed)
        box, made, got, refusing = Box(tmp_path, cap_bytes), [], [], set()

        def exchange(most):
            """The broker answers a window's worth in any order."""
            sent = [taken[:2] for _ in range(most) if (taken := box.outbox.take())]
            got.extend(json.loads(entry.payload)["n"] for _, entry in sent if entry.topic not in refusing)
            for lane, entry in chance.sample(sent, len(sent)):
                box.outbox.hold(entry.topic) if entry.topic in refusing else box.outbox.settle(lane, entry)

        for _ in range(150):
            match chance.choice("pppwwwtttoccrkhhm"):
                case "p":
                    for _ in range(chance.choice([1, 30, 700])):
                        made.append(chance.choice(list(topics)))
                        box.put(len(made) - 1, topics[made[-1]], made[-1])
                case "w":
                    await box.wait(chance.random())
                case "t":
                    exchange(chance.randrange(400))
                case "h":
                    refusing.add(chance.choice(list(topics)))
                case "m" if refusing:
                    refusing.remove(mended := chance.choice(sorted(refusing)))
                    box.outbox.release(mended)
                case "o" | "c" as action:
                    box.outbox.set_online(action == "c")
                case "r":
                    await box.outbox.close()
                    box = Box(tmp_path, cap_bytes)
                case "k":
                    await box.wait()
                    box.kill()
                    box = Box(tmp_path, cap_bytes)
        for topic in topics:
            box.outbox.release(topic)
        got += await box.numbers()
        for topic in topics:
            of_topic = [number for number in got if made[number] == topic]
            assert of_topic == sorted(set(of_topic))
        assert len(got) + box.outbox.progress.dropped == len(made)
        assert box.outbox.backlog == 0 and (seed % 2 or not box.outbox.progress.dropped)

    asyncio.run(scenario())


@run
async def test_a_held_result_counts_as_safe_only_once_it_is_synced_and_does_not_hold_back_later_ones(folder):
    box = Box(folder)
    await box.drain()
    box.outbox.hold("alarm")
    box.put(1, Delivery.RESULT, "alarm")
    box.put(2, Delivery.RESULT, "cycle")
    assert await box.numbers() == [2]
    await box.wait()
    assert box.outbox.safe_up_to == 0
    await box.wait(outbox_module.SYNC_EVERY_S)
    assert box.outbox.safe_up_to == 2
    box.put(3, Delivery.RESULT, "cycle")
    assert await box.numbers() == [3] and box.outbox.safe_up_to == 3


@run
async def test_a_topic_that_is_held_for_good_stays_within_the_cap_and_out_of_memory(folder):
    box = Box(folder, cap_bytes=300_000)
    await box.drain()
    box.outbox.hold("values")
    box.outbox.hold("alarm")
    box.put(0, Delivery.RESULT, "alarm")
    for number in range(1, 20_001):
        box.put(number)
        assert box.outbox.take() is None
        if number % 100 == 0:
            await box.wait()
            assert (folder / "outbox.sqlite").stat().st_size <= 300_000 and not box.unsaved()
    for topic in ("values", "alarm"):
        box.outbox.release(topic)
    assert await box.numbers() == [0, *range(box.outbox.progress.dropped + 1, 20_001)]


def flip_middle(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 0x10]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("damage", "least_kept"),
    [
        (flip_middle, 800),
        (lambda content: content[: len(content) * 3 // 4], 0),
        (lambda content: bytes(len(content)), 0),
    ],
    ids=["flipped byte", "truncated", "zeroed"],
)
def test_a_damaged_file_is_set_aside_and_reported_and_the_rest_is_delivered(tmp_path, damage, least_kept):
    async def scenario():
        await stored_backlog(tmp_path, 1000)
        file = tmp_path / "outbox.sqlite"
        file.write_bytes(damage(file.read_bytes()))
        box = Box(tmp_path)
        box.put(1000)
        got = await box.numbers()
        assert got == sorted(set(got)) and got[-1] == 1000 and least_kept <= len(got) < 1001
        assert "damaged" in box.outbox.spool.losses[0]
        assert list(tmp_path.glob("outbox.sqlite.damaged-*"))
        assert box.outbox.backlog == 0
        if least_kept:
            assert len(got) + box.outbox.progress.dropped == 1001

    asyncio.run(scenario())


@run
async def test_no_flipped_byte_stops_the_outbox_or_changes_a_message(folder):
    (folder / "good").mkdir()
    await stored_backlog(folder / "good", 120)
    content = (folder / "good" / "outbox.sqlite").read_bytes()
    chance = random.Random(1)
    places = [*range(16, 112), *chance.sample(range(len(content)), 100), *chance.sample(range(700, 1024), 60)]
    places += [page + offset for page in range(1024, 4096, 1024) for offset in range(14)]
    for place in set(places) - {63}:  # that one makes it a newer format
        state = folder / str(place)
        state.mkdir()
        damaged = bytearray(content)
        damaged[place] ^= 1 << chance.randrange(8)
        (state / "outbox.sqlite").write_bytes(damaged)
        (state / "outbox.marker").touch()
        box = Box(state)
        box.put(120)
        await box.wait()
        got = await box.numbers()
        box.put(121)
        await box.wait()
        got += await box.numbers()
        assert got == sorted(set(got)) and got[-1] == 121, place
        assert len(got) == 122 or box.outbox.progress.dropped or box.outbox.spool.losses, place
        assert box.outbox.fault is None, place
        await box.outbox.close()


@run
async def test_an_emptied_file_is_reported(folder):
    await stored_backlog(folder, 10)
    (folder / "outbox.sqlite").write_bytes(b"")
    assert "missing or empty" in Box(folder).outbox.spool.losses[0]


@run
async def test_a_full_disk_keeps_messages_in_bounded_memory_and_recovers(folder):
    await stored_backlog(folder, 100)
    with disk_that_refuses():
        box = Box(folder)
        for number in range(100, 80_000):
            box.put(number, Delivery.RESULT if number == 100 else Delivery.RAW)
        await box.wait()
        assert "cannot write" in box.outbox.fault
        assert sum(len(entry.payload) for entry in box.unsaved()) <= outbox_module.MOST_UNSAVED_BYTES
        got = await box.numbers()
    assert got[:101] == [100, *range(100)]
    assert len(got) + box.outbox.progress.dropped == 80_000 > len(got)
    await box.wait()
    assert box.outbox.fault is None


@run
async def test_a_newer_format_is_refused_and_left_alone(folder):
    await stored_backlog(folder, 10)
    with closing(sqlite3.connect(folder / "outbox.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="newer prognosd"):
        Box(folder)
    assert not list(folder.glob("*damaged*"))


@run
async def test_a_stream_goes_on_after_a_stop_jumps_after_a_kill_and_changes_after_a_restore(folder):
    state = folder / "state"
    state.mkdir()
    box = Box(state)
    name = box.outbox.stream.name
    assert [box.outbox.stream.next_seq(topic) for topic in "aab"] == [1, 2, 1]
    await box.outbox.close()
    shutil.copytree(state, folder / "backup")

    box = Box(state)
    assert (box.outbox.stream.name, box.outbox.stream.next_seq("a"), box.outbox.stream.next_seq("new")) == (name, 3, 1)
    box.kill()
    box = Box(state)
    assert box.outbox.stream.name == name
    assert box.outbox.stream.next_seq("a") > 3 and box.outbox.stream.next_seq("new") > 1
    await box.outbox.close()

    shutil.copytree(folder / "backup", state, dirs_exist_ok=True)
    assert Box(state).outbox.stream.name != name


class SteppedClock:
    synced = False


@run
async def test_a_clock_that_jumps_leaves_seq_rising_and_is_flagged_until_synchronised(folder):
    box, clock = Box(folder), SteppedClock()
    await box.drain()
    publisher = Publisher("site", box.outbox, NoHistory(), clock, send_now=None)
    for wall in (1_800_000_000.25, 1_800_000_000 + 3 * 86400, 1_800_000_000 + 3 * 86400 - 3600):
        publisher.publish("load", DeviceValues({"volts": float("nan")}, {}), Instant(wall, 0))
        clock.synced = True
    publisher.publish("", Event("kind", "source", 'say "hi"\n'), Instant(0, 0))
    event, *values = [json.loads(box.outbox.take()[1].payload) for _ in range(4)]
    assert [(each["ts"], each["seq"], each["clock_synced"]) for each in values] == [
        ("2027-01-15T08:00:00.250Z", 1, False),
        ("2027-01-18T08:00:00.000Z", 2, True),
        ("2027-01-18T07:00:00.000Z", 3, True),
    ]
    assert values[0]["values"] == {"volts": None}
    assert (event["seq"], event["message"]) == (1, 'say "hi"\n')


def bytes_written():
    return int(next(line for line in Path("/proc/self/io").read_text().splitlines() if "wchar" in line).split()[1])


@pytest.mark.parametrize(("broker_up", "megabytes_a_day", "syncs_a_day"), [(True, 0, 0), (False, 700, 2880)])
def test_an_hour_at_one_hertz_stays_within_the_documented_wear(tmp_path, broker_up, megabytes_a_day, syncs_a_day):
    async def scenario():
        box = Box(tmp_path)
        box.outbox.set_online(broker_up)
        await box.wait()
        syncs, sync = [], box.outbox.spool.sync
        box.outbox.spool.sync = lambda: syncs.append(sync())
        before = bytes_written()
        for second in range(3600):
            for delivery in (Delivery.RAW, Delivery.RAW, Delivery.RAW, Delivery.ESTIMATE):
                box.put(second, delivery)
            while taken := box.outbox.take():
                box.outbox.settle(*taken[:2])
            await box.wait()
        wake_ups = 0 if broker_up else 3 * 3600  # a byte each, to the event loop's own pipe
        assert (bytes_written() - before - wake_ups) * 24 <= megabytes_a_day * 1e6
        assert len(syncs) * 24 <= syncs_a_day

    asyncio.run(scenario())
