"""A fixed input, for which `trace-PART.json.gz` holds what release 0.1.0 published, wrote and stored.

    differences = compare(released("battery"), play("battery", tmp_path, MyDaemon))

The parts are "battery", "ozone" and "control". `play` writes `prognosd.toml` into the folder, and calls
`MyDaemon(config_path, recording)` for an object with the methods of `Daemon` below. That object runs its jobs inline,
hands each message to `recording.publish`, and each write to `recording.write`, which returns the value read back.

No poller takes part, so the trace has no `devices/` topic, and a device that is away just sends no polls.
The traces cannot be made again from later code: any change to the input here voids them.
"""

import gzip
import json
import math
import random
import shutil
from collections import defaultdict, deque
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

HERE = Path(__file__).parent
NASA_TABLES = HERE.parents[1] / "daemon" / "data" / "nasa"
START_WALL, START_MONO = 1.8e9, 1000.0
SUBJECTS = "cycles", "battery-errors", "concentrations", "errors", "writes"


class Daemon(Protocol):
    """`wall` and `mono` are the injected clocks, in seconds."""

    def start(self, wall, mono):
        """Load the config and open the state folder, which a restart finds as `stop` left it."""

    def poll(self, device, values, faults, wall, mono):
        """A value is None when `faults` has a reason for its point."""

    def tick(self, wall, mono):
        """Once a second, after that second's polls."""

    def command(self, payload, wall, mono):
        """The bytes of a message on the command topic. It is carried out and replied to before this returns."""

    def stop(self, wall, mono):
        """A clean stop."""

    def cli(self, *words):
        """The standard output of `prognosd WORDS`, after the last stop."""


class Recording:
    def __init__(self):
        self.published, self.written = defaultdict(list), []
        self.setpoints = {"psu.voltage_set": 4.5, "psu.frequency_set": 15.0}
        self.second = 0

    def publish(self, topic, payload, wall):
        """`topic` leaves out `prognosd/SITE/`, and `payload` is decoded JSON, without the envelope's fields."""
        self.published[topic].append({"at": round(wall - START_WALL, 3), **payload})

    def write(self, point, value):
        self.written.append({"at": self.second, "point": point, "value": value})
        self.setpoints[point] = value
        return value


class Stage:
    """The clock, and the daemon that hears of it."""

    def __init__(self, daemon, recording):
        self.daemon, self.recording, self._commands = daemon, recording, 0

    @property
    def now(self):
        return START_WALL + self.recording.second, START_MONO + self.recording.second

    def second(self, **devices):
        self.recording.second += 1
        for device, values in devices.items():
            faults = {point: "no reply" for point, value in values.items() if value is None}
            rounded = {point: value and round(value, 4) for point, value in values.items()}
            self.daemon.poll(device, rounded, faults, *self.now)
        self.daemon.tick(*self.now)

    def command(self, command, name, **fields):
        self._commands += 1
        payload = {"id": f"c{self._commands}", "command": command, "name": name, **fields}
        self.daemon.command(json.dumps(payload).encode(), *self.now)

    def restart(self):
        self.daemon.stop(*self.now)
        self.recording.second += 3
        self.daemon.start(*self.now)


HEAD = """
site = "test"
state_dir = "state"
mqtt.commands = true
links.line.url = "tcp://127.0.0.1:5020"
"""

BATTERY_CONFIG = """
[devices.cycler]
link = "line"

[devices.cycler.points]
"voltage{n}" = { channels = 2, stride = 6, address = 0, type = "float32", unit = "V" }
"current{n}" = { channels = 2, stride = 6, address = 2, type = "float32", unit = "A" }
"clock{n}" = { channels = 2, stride = 6, address = 4, type = "float32", unit = "s" }

[batteries."cell{n}"]
channels = 2
voltage = "cycler.voltage{n}"
current = "cycler.current{n}"
time = "cycler.clock{n}"
eol_ah = 1.4
cutoff_v = 2.7
type = "nasa"
reference = ["B0005.csv", "B0006.csv", "B0018.csv"]
tolerance_ah = 0.01
retrain_after = 3
"""
POLLS_PER_CYCLE = 60


def cell_readings(seed, first_ah, fade_ah, aborted=None):
    """Cycles without end, each of POLLS_PER_CYCLE readings of (clock, voltage, current)."""
    noise, clock = random.Random(seed), 0.0
    shares, volts = [0, 0.05, 0.13, 0.6, 0.8, 0.92, 1], [3.98, 3.88, 3.8, 3.5, 3.4, 3.15, 2.695]
    for cycle in range(1, 1000):
        recovery_ah = 0.03 * 0.6 ** (cycle % 11) * (cycle > 10)
        capacity_ah = first_ah - fade_ah * (cycle + 0.008 * cycle**2) + recovery_ah + noise.gauss(0, 0.002)
        depth = 0.4 if cycle == aborted else 1.0
        steps = (
            (1.5, 2400 * capacity_ah, np.linspace(3.5, 4.2, 12)),
            (0.0, 120, [4.195, 4.193, 4.191, 4.19]),
            (-2.0, 1800 * capacity_ah * depth, np.interp(np.linspace(0, depth, 40), shares, volts)),
            (0.0, 120, np.linspace(3.0, 3.3, 4) + (1 - depth) * 0.8),
        )
        for current, seconds, voltages in steps:
            for index, voltage in enumerate(voltages):
                clock += seconds / (len(voltages) - 1) if index else 0.1
                yield clock, float(voltage) + noise.gauss(0, 2e-4), current + noise.gauss(0, 1e-3)


def battery(stage):
    cells = {1: cell_readings(1, 1.86, 0.006, aborted=9), 2: cell_readings(2, 1.72, 0.013)}

    def run(cycles=0, polls=0, away=False):
        for _ in range(cycles * POLLS_PER_CYCLE + polls):
            values = {
                f"{point}{channel}": value
                for channel, cell in cells.items()
                for point, value in zip(("clock", "voltage", "current"), next(cell), strict=True)
            }
            stage.second(**{} if away else {"cycler": values})

    run(13, polls=25)
    run(polls=20, away=True)  # in the middle of a discharge
    run(4, polls=15)
    stage.command("pause_learning", "cell1")
    run(2, polls=30)
    stage.restart()  # also in the middle of one
    run(2, polls=30)
    stage.command("resume_learning", "cell1")
    run(5, polls=8)  # cell2 has passed its end of life
    stage.command("new_cell", "cell2", cell_id="second")
    cells[2] = ((clock + 4e5, *rest) for clock, *rest in islice(cell_readings(3, 1.9, 0.005), 8, None))
    run(5)
    stage.command("new_cell", "cell2", cell_id="second")  # refused
    stage.command("rollback", "cell1")
    run(1)
    stage.command("pin", "cell1")
    stage.command("retrain", "cell1")
    run(3)
    stage.command("unpin", "cell1")
    run(2, polls=30)


OZONE_CONFIG = """
[devices.psu]
link = "line"
points.temperature = { address = 0, type = "float32", unit = "degC" }
points.flow = { address = 2, type = "float32", unit = "L/min" }
points.voltage = { address = 4, type = "float32", unit = "kV" }
points.frequency = { address = 6, type = "float32", unit = "kHz" }
points.power = { address = 8, type = "float32", unit = "W" }
points.voltage_set = { address = 10, type = "float32", unit = "kV" }
points.frequency_set = { address = 12, type = "float32", unit = "kHz" }
points.output_on = { address = 14 }
points.permit = { address = 15 }
points.heartbeat = { address = 16 }

[devices.uv]
link = "line"
unit_id = 2
points.concentration = { address = 0, type = "float32", unit = "g/Nm3" }

[ozone.gen1]
inputs = { temperature = "psu.temperature", flow = "psu.flow", voltage = "psu.voltage", frequency = "psu.frequency" }
analyser = "uv.concentration"
analyser_lag_s = 4
running = "psu.output_on"
power = "psu.power"
tolerance = 4
retrain_after = 80
"""
CONTROL_CONFIG = """
[ozone.gen1.control]
mode = "write"
target = 140
target_range = [100, 180]
period_s = 5
outputs.voltage = { point = "psu.voltage_set", min = 3.9, max = 5.2, max_step = 0.05 }
permit = "psu.permit"
heartbeat = "psu.heartbeat"
"""
RANGES = {"temperature": (10, 35), "flow": (2.5, 6.5), "voltage": (3.6, 5.6), "frequency": (9, 22)}


def clean_generator(temperature, flow, voltage, frequency):
    """Concentration in g/Nm3 and power in W. `commissioning.zip` is a library trained on a sweep of this."""
    watts = 7.6 * frequency * (voltage - 2.24)
    saturation = 295 * math.exp(-0.008 * (temperature + 0.02 * watts - 20))
    return -saturation * math.expm1(-watts / (0.3 * flow * saturation)), watts + 12 + 0.08 * frequency * voltage**2


class OzonePlant:
    """Voltage and frequency follow their setpoints, unless every input roams. The analyser is 4 s late."""

    def __init__(self, stage, roaming):
        self.stage, self.roaming, self.noise = stage, roaming, random.Random(4)
        self.flow, self.output, self.running, self.permit, self.frozen = 4.0, 1.0, True, True, False
        self.truth, self._line, self._reading = {}, deque(maxlen=5), 0.0

    def run(self, seconds, fouling=0.0, away=(), unread=()):
        recording = self.stage.recording
        for _ in range(seconds):
            second = recording.second + 1
            inputs = {"temperature": 20 + math.sin(second / 90), "flow": self.flow}
            inputs |= {name: recording.setpoints[f"psu.{name}_set"] for name in ("voltage", "frequency")}
            if self.roaming:
                for (name, (low, high)), turn_s in zip(RANGES.items(), (53, 37, 29, 43), strict=True):
                    inputs[name] = low + (high - low) * (0.5 + 0.4 * math.sin(second / turn_s))
            self.output -= fouling / seconds
            ozone, power = clean_generator(**inputs) if self.running else (0.0, 0.0)
            self.truth[second] = ozone * self.output
            self._line.append(self.truth[second])
            if not self.frozen:
                self._reading = self._line[0] + self.noise.gauss(0, 1.0)
            supply = inputs | {point.removeprefix("psu."): value for point, value in recording.setpoints.items()}
            supply |= {"power": power, "output_on": float(self.running), "permit": float(self.permit), "heartbeat": 0.0}
            devices = {"psu": supply | dict.fromkeys(unread), "uv": {"concentration": self._reading}}
            self.stage.second(**{name: values for name, values in devices.items() if name not in away})


def ozone(stage):
    plant = OzonePlant(stage, roaming=True)
    plant.run(150)
    plant.run(150, fouling=0.15)
    plant.run(400)
    plant.frozen = True
    plant.run(150)
    plant.frozen = False
    plant.run(60)
    plant.running = False
    plant.run(40)
    plant.running = True
    plant.run(80)
    plant.run(20, away=["psu"])
    plant.run(20)
    plant.run(10, unread=["flow"])
    stage.command("pause_learning", "gen1")
    stage.command("retrain", "gen1")  # refused
    plant.run(30)
    stage.restart()
    plant.run(30)
    stage.command("resume_learning", "gen1")
    plant.run(80, away=["uv"])
    sampled = stage.recording.second - 30
    sampled_at = datetime.fromtimestamp(START_WALL + sampled, UTC).isoformat()
    stage.command("lab_value", "gen1", value=round(plant.truth[sampled], 1), sampled_at=sampled_at)
    stage.command("lab_value", "gen1", value=2.0, sampled_at=sampled_at)  # refused
    plant.run(40, away=["uv"])
    plant.run(40)
    stage.command("pin", "gen1")
    stage.command("rollback", "gen1")  # refused
    plant.run(20)
    stage.command("unpin", "gen1")
    plant.output = 1.0
    stage.command("rollback", "gen1", version=1)
    plant.run(200)
    stage.command("unpin", "gen1", id="c1")  # refused, as are the next two
    stage.command("pin", "gen9")
    stage.command("set_target", "gen1", value=150)


def control(stage):
    plant = OzonePlant(stage, roaming=False)
    plant.run(120)
    stage.command("set_target", "gen1", value=155)
    stage.command("set_target", "gen1", value=300)  # refused
    plant.run(80)
    plant.flow = 4.4
    plant.run(100, fouling=0.03)
    stage.recording.setpoints["psu.voltage_set"] = 4.2  # an operator's move
    plant.run(30)
    stage.restart()
    plant.run(40)
    stage.command("resume_control", "gen1")
    plant.run(120)
    plant.permit = False
    plant.run(20)
    plant.permit = True
    plant.run(30)
    plant.run(30, away=["uv"])
    plant.run(60)


PARTS = {
    "battery": (battery, HEAD + BATTERY_CONFIG),
    "ozone": (ozone, HEAD + OZONE_CONFIG),
    "control": (control, HEAD + OZONE_CONFIG + CONTROL_CONFIG),
}


def play(part, folder, make_daemon):
    """Returns {"published": {topic: [message]}, "written": [write], "stored": {what: [row]}}."""
    story, config = PARTS[part]
    config_path = folder / "prognosd.toml"
    config_path.write_text(config)
    if part == "battery":
        shutil.copytree(NASA_TABLES, folder, dirs_exist_ok=True)
    else:
        shutil.unpack_archive(HERE / "commissioning.zip", folder / "state" / "models" / "gen1")
    recording = Recording()
    stage = Stage(make_daemon(config_path, recording), recording)
    stage.daemon.start(*stage.now)
    story(stage)
    stage.daemon.stop(*stage.now)
    stored = _stored(stage.daemon, config_path)
    return {"published": dict(recording.published), "written": recording.written, "stored": stored}


def released(part):
    """What `play` returned with release 0.1.0."""
    return json.loads(gzip.decompress((HERE / f"trace-{part}.json.gz").read_bytes()))


def _stored(daemon, config_path):
    def rows(*words):
        return [json.loads(line) for line in daemon.cli(*map(str, words), "--json").splitlines()]

    stored = {f"export {subject}": rows("export", subject, "-c", config_path) for subject in SUBJECTS}
    models = config_path.parent / "state" / "models"
    for index_file in sorted(models.rglob("library.json")):
        name, index = index_file.parent.relative_to(models), json.loads(index_file.read_text())
        versions = rows("library", "list", "--library", index_file.parent)
        for version in versions:
            del version["created"]  # by the host's clock
        stored[f"library {name}"] = versions
        stored[f"index {name}"] = [{key: index[key] for key in ("kind", "trail", "pinned", "commissioning")}]
    return stored
