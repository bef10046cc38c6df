"""The cost of a poll: 50 units of ten float32 each, every 100 ms, each poll published at QoS 1 to Mosquitto."""

import asyncio
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import live
from benchmarks.harness import PROGNOSD, Row, main, peer_python
from daemon.core.messages import Delivery
from daemon.sinks.mqtt.outbox import Outbox
from drivers.sim.instrument import Instrument, float_words
from tests.hil.rig import Daemon, wait_until

UNITS, WINDOW_S, ROUNDS, BACKLOG = 50, 8.0, 3, 100_000
BARE_LOOP = [sys.executable, Path(__file__).parent / "peers" / "bare_loop.py"]
Command = Callable[[Path, int, int], list[object]]


class Meter(Instrument):
    def __init__(self) -> None:
        super().__init__(holding=20)
        self._words = [word for _ in range(10) for word in float_words(random.uniform(1, 300))]

    def read_holding(self, address: int, count: int) -> list[int]:
        return self._words[address : address + count]


class Result(NamedTuple):
    polls_per_s: float
    cpu_s_per_1000: float
    memory_mib: float
    first_message_s: float

    def __str__(self) -> str:
        return f"{self.cpu_s_per_1000:.3f} CPU s per 1,000, {self.polls_per_s:.0f}/s, {self.memory_mib:.0f} MiB"


def gateway_daemon(folder: Path, broker_port: int, modbus_port: int, links: int) -> Daemon:
    points = ", ".join(f'p{number} = {{ address = {2 * number}, type = "float32" }}' for number in range(10))
    sections = [f'[links.l{link}]\nurl = "tcp://127.0.0.1:{modbus_port}"' for link in range(links)]
    sections += [
        f'[devices.d{unit}]\nlink = "l{unit % links}"\nunit_id = {unit}\nperiod_s = 0.1\npoints = {{ {points} }}'
        for unit in range(1, UNITS + 1)
    ]
    return Daemon(folder, broker_port, "\n".join(sections))


def ours(links: int) -> Command:
    return lambda *place: [*PROGNOSD, "run", "-c", gateway_daemon(*place, links).config]


def bare(_folder: Path, broker_port: int, modbus_port: int) -> list[object]:
    return [*BARE_LOOP, "poll", broker_port, modbus_port, UNITS]


def modpoll(folder: Path, broker_port: int, modbus_port: int) -> list[object]:
    points = "".join(f"ref,p{number},{2 * number},float32,r\n" for number in range(10))
    table = folder / "modpoll.csv"
    table.write_text(
        "".join(f"device,d{unit},{unit}\npoll,holding_register,0,20,BE_BE\n{points}" for unit in range(1, UNITS + 1))
    )
    options = (
        f"-d -r 0.1 --interval 0 --loglevel ERROR --tcp 127.0.0.1 --tcp-port {modbus_port} --mqtt-host 127.0.0.1 "
        f"--mqtt-port {broker_port} --mqtt-version 5.0 --mqtt-qos 1 "
        "--mqtt-publish-topic-pattern modpoll/{{device_name}}/values"
    )
    return [peer_python("modpoll", ["modpoll==1.6.0"]).with_name("modpoll"), "-f", table, *options.split()]


def poll_cost(command: Command, modbus_port: int) -> Result:
    with live.recorded_broker() as (folder, broker, recorder):
        words = command(folder, broker.port, modbus_port)
        started = time.time()
        with live.running(words) as process:
            time.sleep(2)
            start, end, cpu_s = live.window(process.pid, WINDOW_S)
            memory = live.memory_mib(process.pid)
        polls = len(recorder.arrivals("values", start, end))
        return Result(
            polls / (end - start), cpu_s / polls * 1000, memory, recorder.arrivals("values")[0].wall - started
        )


def drain(modbus_port: int) -> Row:
    values = ",".join(f'"p{number}":{random.uniform(1, 300):.7g}' for number in range(10))
    payload = f'{{"ts":"2027-01-01T00:00:00.000Z","seq":1,"stream":"0123456789ab","values":{{{values}}},"faults":{{}}}}'

    async def fill(state_dir: Path) -> None:
        state_dir.mkdir()
        outbox = Outbox(state_dir, 256_000_000)
        for _ in range(BACKLOG):
            outbox.put("backlog/1/old", payload.encode(), time.time(), False, Delivery.RAW)
        await outbox.close()

    def rate(arrivals: list[live.Arrival]) -> float:
        return len(arrivals) / (arrivals[-1].wall - arrivals[0].wall)

    with live.recorded_broker() as (folder, broker, recorder):
        daemon = gateway_daemon(folder, broker.port, modbus_port, links=1)
        asyncio.run(fill(daemon.state_dir))
        daemon.start()
        while daemon.status()["outbox"]["backlog"] > 100:
            time.sleep(0.5)
        skipped = live.polls_missed(daemon.status())
        daemon.stop()
        subprocess.run([*BARE_LOOP, "flood", str(broker.port), str(BACKLOG), payload], check=True)
        wait_until(lambda: len(recorder.arrivals("bare/1/values")) == BACKLOG)
        our_rate, peer_rate = rate(recorder.arrivals("old")), rate(recorder.arrivals("bare/1/values"))
    return Row(
        f"Drain {BACKLOG:,} messages while polling 500/s",
        f"{our_rate:,.0f}/s ({our_rate / peer_rate:.0%}), {skipped} polls missed",
        f"bare loop, not polling: {peer_rate:,.0f}/s",
        "80% of it",
        our_rate >= 0.8 * peer_rate and not skipped,
    )


def measure() -> Iterator[Row]:
    port = live.serve_units({unit: Meter() for unit in range(1, UNITS + 1)})
    contenders = {"one link": ours(1), "a link per unit": ours(UNITS), "bare loop": bare, "modpoll": modpoll}
    rounds = [{name: poll_cost(command, port) for name, command in contenders.items()} for _ in range(ROUNDS)]
    median = {
        name: Result(*map(statistics.median, zip(*(each[name] for each in rounds), strict=True))) for name in contenders
    }
    for layout, peer, most in (("a link per unit", "bare loop", 0.7), ("one link", "modpoll", 1.25)):
        result = median[layout]
        ratio = result.cpu_s_per_1000 / median["bare loop"].cpu_s_per_1000
        met = ratio <= most and result.polls_per_s >= 499 and result.memory_mib <= 35
        target = f"{most}x the bare loop, none missed, 35 MiB"
        yield Row(f"500 polls/s, {layout}", f"{result} ({ratio:.2f}x)", f"{peer}: {median[peer]}", target, met)
    first_s, peer_s = median["one link"].first_message_s, median["modpoll"].first_message_s
    yield Row("Start to first message", f"{first_s:.2f} s", f"modpoll: {peer_s:.2f} s", "0.6 s", first_s <= 0.6)
    yield drain(port)


if __name__ == "__main__":
    main(measure)
