"""Simulated lines at their worst. `python -m tests.drivers.harsh_line` counts the wrong values that they give."""

import random
from asyncio import sleep
from collections import Counter

from tests.drivers.instruments import NEVER, QUIRKS, Modbus, Talker, with_quirk
from tests.drivers.plant import Watch, clock, in_skipped_time, polling, wire_for

TIMEOUT_S = 0.2
MANNERS = "queueing", "deaf", "reordering"
QUIRKY_LINES = [("tcp", quirk) for quirk in QUIRKS if quirk != "none"] + [("rtu", "unit 0"), ("rtu", "unit 255")]
PAIRS = "period_s = 0.05\n" + "\n".join(f"points.p{n} = {{ address = {n} }}" for n in (0, 1, 100, 101))


async def faulty_polls(scheme, manner, seed, seconds, quirk="none"):
    """Of the replies, 5% are lost, 7% are up to 7.5 timeouts late, and on a serial line 5% are corrupted."""
    chance, started = random.Random(seed), clock()
    plc = Modbus(scheme, {0: 111, 1: 0, 100: 222, 101: 0}, manner=manner)
    plc.delay = lambda request: chance.choices([0.002, 0.19, NEVER, chance.uniform(0.2, 1.5)], [85, 3, 5, 7])[0]
    whole = plc.frame

    def stamp(request, message):
        plc.holding[1] = plc.holding[101] = round(100 * (clock() - started))
        return plc.serve(request, message)

    def noisy(message, transaction):
        frame = bytearray(whole(message))
        if chance.random() < 0.05:
            frame[chance.randrange(len(frame))] ^= 1 << chance.randrange(8)
        return chance.randbytes(chance.choice([0, 0, 0, 1, 3])) + frame

    def verdict(poll):
        if poll.faults:
            return "null"
        if (poll.values["p0"], poll.values["p100"]) != (111, 222):
            return "wrong"
        began = max((other.at.mono for other in watch.polls if other.at.mono < poll.at.mono), default=started)
        return "right" if min(poll.values["p1"], poll.values["p101"]) / 100 >= began - started - 0.01 else "old"

    plc.alter = stamp
    if scheme != "tcp":
        plc.frame = noisy
    async with polling(scheme, plc, PAIRS, retry_max_s=0.5, **with_quirk(plc, quirk)) as watch:
        await sleep(seconds)
    return Counter(map(verdict, watch.polls))


class Gateway(Modbus):
    """Puts the latest transaction id on whatever its serial side says."""

    def receive(self, data, send):
        self.latest = data[:2]
        super().receive(data, lambda reply: send(self.latest + reply[2:]))


async def polls_across_kills(scheme, manner, seed, lives, quirk="none"):
    """A line that is always busy, with replies inside the timeout. Each run has its own map, and ends at any moment."""
    chance, verdicts = random.Random(seed), Counter()
    if scheme.startswith("serial"):
        instrument = Talker({f"Q{n}?\n".encode(): f"{n}\n".encode() for n in range(40)}, manner)
    else:
        instrument = (Gateway if scheme == "tcp" else Modbus)(scheme, {n: n for n in range(40)}, manner=manner)
    usual_s = chance.uniform(0.02, 0.99 * TIMEOUT_S)
    instrument.delay = lambda request: usual_s * (1 if scheme == "tcp" else chance.choice([1, 1, chance.random()]))
    wire = wire_for(scheme, instrument)

    def point(n):
        place = f'query = "Q{n}?"' if scheme.startswith("serial") else f"address = {n}"
        return f"points.p{n} = {{ {place} }}\n"

    for life in range(1, lives + 1):
        devices = {
            f"d{unit}": f"period_s = 0.001\nunit_id = {unit}\n" + "".join(map(point, chance.sample(range(12), 3)))
            for unit in chance.sample([1, 2, 3], chance.randint(1, 2))
        }
        async with Watch(wire.url(scheme), devices, **with_quirk(instrument, quirk)).running() as watch:
            await sleep(chance.choice([0.01, 0.01, 0.3, 3]) * chance.random() if life % 8 else 5)
        for poll in watch.polls:
            for name, value in poll.values.items():
                verdicts["null" if value is None else "right" if name == f"p{value:g}" else "wrong"] += 1
    wire.close()
    return verdicts


@in_skipped_time
async def main():
    for manner in MANNERS:
        runs = [await faulty_polls("rtu", manner, seed, 200) for seed in range(20)]
        print(f"polls on a faulty rtu line, {manner}: {dict(sum(runs, Counter()))}", flush=True)
    for scheme in ("rtu", "ascii", "rtu+tcp", "tcp", "serial", "serial+tcp"):
        runs = [await polls_across_kills(scheme, ("queueing", "deaf")[seed % 2], seed, 24) for seed in range(10)]
        print(f"values across kills, {scheme}: {dict(sum(runs, Counter()))}", flush=True)
    for scheme, quirk in QUIRKY_LINES:
        runs = [await faulty_polls(scheme, manner, seed, 100, quirk) for seed in range(2) for manner in MANNERS]
        print(f"polls on a faulty {scheme} line, {quirk}: {dict(sum(runs, Counter()))}", flush=True)


if __name__ == "__main__":
    main()
